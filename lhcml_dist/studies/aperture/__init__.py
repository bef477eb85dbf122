"""Dynamic aperture from tracking studies."""
