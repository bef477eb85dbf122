"""Campaigns: incremental runs of several stages, published as numbered versions."""
