"""Classification of collimator alignment spikes, and automatic alignment."""
