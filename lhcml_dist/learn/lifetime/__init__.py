"""Beam lifetime: decay rates from intensities, a Gaussian process surrogate, and its optimisation."""
