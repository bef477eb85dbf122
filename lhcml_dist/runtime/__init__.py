"""Job files, tasks and their cache keys, user code, and the runner."""
