"""Detection of beam-induced heating in vacuum gauges."""
