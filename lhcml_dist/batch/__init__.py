"""Batch jobs: submission, the entry points on the nodes, and status."""
