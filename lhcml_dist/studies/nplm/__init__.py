"""The kernel likelihood-ratio test of batches against a reference sample."""
