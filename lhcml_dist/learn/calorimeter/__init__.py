"""LSTM autoencoder and anomaly scores for multichannel time series."""
