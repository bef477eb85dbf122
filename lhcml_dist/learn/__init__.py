"""Numerics on arrays. Needs NumPy, SciPy and torch only: no files, Ray, Dask or pydantic."""

Z_90 = 1.645
"""Half the width of a central 90% normal interval, in standard deviations."""
