"""One reader or writer for each file format."""

READER_VERSION = 2
"""Part of the cache key of parsed input. Increment it when a reader's result for some file changes."""
