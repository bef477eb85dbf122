"""The features of an envelope, in the order in which they are computed and stored."""

ENVELOPE_POINTS = 256
"""The length of a downsampled envelope."""
PEAK_SCALES = (256, 1024, 4096)
"""Block lengths in turns. Each peak is a maximum of block means; `floor` is the minimum on the second scale."""
WAVELET_WIDTHS, WAVELET_POSITIONS = (2, 5, 20), 5

PAPER_FEATURES = (
    "maximum",
    "mean",
    "minimum",
    "standard_deviation",
    "cid_ce__normalize_True",
    "cid_ce__normalize_False",
    *(f'fft_coefficient__attr_"abs"__coeff_{index}' for index in range(1, 5)),
    *(f'fft_aggregated__aggtype_"{moment}"' for moment in ("centroid", "variance", "skew", "kurtosis")),
    *(
        f"cwt_coefficients__coeff_{position}__w_{width}__widths_(2, 5, 10, 20)"
        for width in WAVELET_WIDTHS
        for position in range(WAVELET_POSITIONS)
    ),
)
"""The paper's 29 features, under tsfresh's names."""
PEAK_FEATURES = tuple(f"peak_{turns}" for turns in PEAK_SCALES)
FEATURES = (*PAPER_FEATURES, "floor", *PEAK_FEATURES, "level", "roughness", "presence")
