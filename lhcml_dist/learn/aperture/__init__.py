"""Dynamic aperture: outlier detection among seeds, and extrapolation to more turns."""
