"""Repeated cross-validation of several models on one table."""
