"""Instabilities in ObsBox triggers: features, detection and clustering."""
