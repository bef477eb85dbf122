"""P-values from null toys: combination of several statistics, and extrapolation beyond the largest toy."""

import numpy as np
from scipy import special

MIN_P_VALUE = 1e-300
_GOODNESS_OF_FIT_ALPHA = 0.05
_TAIL_FRACTIONS = (0.05, 0.02, 0.01, 0.005)
_MIN_TAIL_TOYS = 40
_MIN_CHI2_TOYS = 100


def combine_statistics(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one statistic for each row of `t`, and the approximate log p-value of each entry.

    Each column is mapped to p-values through a shifted, scaled chi-square with its first three moments, and the
    statistic is -2 log of their harmonic mean. The map is symmetric in the rows, so with the observation among the
    toys its rank is an exact p-value whatever the error of the approximation. A single column is returned unchanged.
    """
    winsorised = np.minimum(t, np.partition(t, -2, axis=0)[-2])  # one outlying row must not set the scale
    mean, std = winsorised.mean(0), np.maximum(winsorised.std(0), 1e-3)
    dof = 8 / np.clip(np.mean(np.power((winsorised - mean) / std, 3), axis=0), 0.05, 4) ** 2
    cube_root = np.cbrt(1 + (t - mean) / std * np.sqrt(2 / dof))  # the Wilson-Hilferty transformation
    log_p = special.log_ndtr((1 - 2 / (9 * dof) - cube_root) / np.sqrt(2 / (9 * dof)))
    if t.shape[1] == 1:
        return t[:, 0], log_p
    return 2 * (np.logaddexp.reduce(-log_p, axis=1) - np.log(t.shape[1])), log_p


def count_exceedances(t: float, toys: np.ndarray) -> int:
    """Count the toys at or above `t`, including ties up to rounding, which discrete data makes common."""
    return int(np.count_nonzero(toys >= t - 1e-5 * max(1.0, abs(t))))


def compute_p_value(t: float, toys: np.ndarray) -> tuple[float, str]:
    """Return the p-value of `t`, and its method: toys, chi2 tail, exponential tail, or bound."""
    if exceedance_count := count_exceedances(t, toys):
        return (exceedance_count + 1) / (len(toys) + 1), "toys"
    upper_bound, toys = 1 / (len(toys) + 1), np.sort(toys)
    if dof := fit_chi2(toys):
        return float(np.clip(special.chdtrc(dof, t), MIN_P_VALUE, upper_bound)), "chi2 tail"
    for fraction in _TAIL_FRACTIONS:
        tail_count = int(fraction * len(toys))
        if tail_count < _MIN_TAIL_TOYS:
            break
        threshold = toys[-tail_count - 1]
        excess = toys[-tail_count:] - threshold
        scale = excess.mean()
        if scale > 0 and _is_uniform(-np.expm1(-excess / scale)):
            p = fraction * np.exp((threshold - t) / scale)
            return float(np.clip(p, MIN_P_VALUE, upper_bound)), "exponential tail"
    return upper_bound, "bound"


def fit_chi2(toys: np.ndarray) -> float | None:
    """Return the degrees of freedom of a chi-square, or None if it does not fit `toys` or underestimates their tail."""
    dof = float(toys.mean())
    if len(toys) < _MIN_CHI2_TOYS or dof <= 0:
        return None
    cdf = special.chdtr(dof, np.maximum(np.sort(toys), 0))
    fits_tail = all(
        special.bdtrc(np.count_nonzero(cdf > 1 - fraction) - 1, len(toys), fraction) > _GOODNESS_OF_FIT_ALPHA
        for fraction in (0.01, 0.1 / len(toys))
    )
    return dof if fits_tail and _is_uniform(cdf) else None


def _is_uniform(sorted_values: np.ndarray) -> bool:
    """Apply the Kolmogorov-Smirnov test against the uniform distribution on [0, 1]."""
    count = len(sorted_values)
    distance = np.abs(sorted_values - (np.arange(count) + 0.5) / count).max() + 0.5 / count
    return bool(special.kolmogorov(np.sqrt(count) * distance) > _GOODNESS_OF_FIT_ALPHA)


def compute_z_score(p: float, toy_count: int) -> float:
    """Return the one-sided significance. `p` is capped at half a toy below 1, to keep the result finite."""
    return float(-special.ndtri(min(p, 1 - 0.5 / (toy_count + 1)))) + 0.0  # the addition turns -0.0 into 0.0


def adjust_holm(p: np.ndarray) -> np.ndarray:
    """Apply Holm's step-down adjustment, which controls the family-wise error rate under any dependence.

    Parameters
    ----------
    p
        The unadjusted p-values, as a one-dimensional float array.

    Returns
    -------
    numpy.ndarray
        The adjusted p-values, in the order of `p`.
    """
    order = np.argsort(p, kind="stable")
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted
