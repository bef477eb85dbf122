"""Anomaly detection in the ATLAS liquid-argon calorimeter, or any multichannel time series, by LSTM autoencoder."""
