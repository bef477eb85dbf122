"""Beam position monitors, and linear optics with quadrupole errors."""
