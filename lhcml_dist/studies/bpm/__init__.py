"""Faulty beam position monitors."""
