"""Quadrupole errors from measured optics."""
