"""Feature extraction from logged time series: beam losses and vacuum pressures."""
