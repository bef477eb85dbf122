"""The run directory and the units of work stored in it."""
