"""Beam lifetime, and the machine settings that maximise it."""
