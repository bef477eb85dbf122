"""Numerics for turn-by-turn oscillations: envelopes, features, anomaly scores and dynamic time warping."""
