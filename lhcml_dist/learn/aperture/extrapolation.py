"""Pooled extrapolation of the aperture beyond the tracked turns, from all seeds of a case.

The decay rate is the decrease of the log aperture per decade of turns. A case's rate starts at its latest value and
relaxes exponentially to a prior rate. Each seed's offset from the mean shrinks by the factor observed so far.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lhcml_dist.learn import Z_90

type Curve = tuple[np.ndarray, np.ndarray]
"""Turns in ascending order, and the aperture at each."""

_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(8)
_MIN_DECAY_RATE = 0.004
"""The decay rate that the amplitude step of a scan cannot resolve."""


class DecayPrior(NamedTuple):
    """The parameters that all cases share."""

    rate: float
    """The asymptotic decay rate."""
    relaxation_decades: float
    """The decay constant with which the latest rate approaches `rate`."""
    momentum: float
    """The fraction of `CaseTrend.steepening` that continues."""
    log_width: float
    """Half-width of a case's 90% interval, as the logarithm of a factor on its decay."""


LHC_PRIOR = DecayPrior(0.073, 0.84, 0.854, 0.363)
"""Fitted to eight cases of the LHC at top energy by `make bench ONLY=extrapolation`, which prints the values."""


class CaseTrend(NamedTuple):
    """Statistics of the last two decades of a case's curves."""

    end_log10_turns: float
    end_log_apertures: np.ndarray
    """By seed."""
    decay_rate: float
    steepening: float
    """The log ratio of the latest decay rate to the earlier one."""
    persistence: float
    """The fraction of a seed's offset from the mean that remains after a decade."""
    scatter: float
    """The standard deviation of one seed's decay in a decade."""


def estimate_trend(curves: Sequence[Curve]) -> CaseTrend:
    """Summarise the curves of one case's seeds, for `extrapolate_trend`."""
    seed_count = len(curves)
    end = np.log10(max(turns[-1] for turns, _ in curves))
    decade_count = min(2.0, end - np.log10(np.median([turns[0] for turns, _ in curves])))
    lags = np.minimum([0, 0.5, 1, 2], decade_count * np.array([0, 1 / 3, 2 / 3, 1]))
    log_apertures = np.array([np.interp(end - lags, np.log10(turns), np.log(da)) for turns, da in curves])
    mean = log_apertures.mean(0)

    def compute_rate(later: int, earlier: int) -> float:
        """Return the decay rate between two indices of `lags`."""
        return max(0.0, float((mean[earlier] - mean[later]) / (lags[earlier] - lags[later]))) + _MIN_DECAY_RATE

    # Few seeds give noisy estimates, so each estimate is shrunk towards a typical value.
    offsets = log_apertures - mean
    end_offsets, earlier_offsets = offsets[:, 0], offsets[:, 2]
    slope = (end_offsets @ earlier_offsets + 2e-4) / (end_offsets @ end_offsets + 3e-4)
    persistence = slope.clip(0.05, 1) ** (1 / lags[2])
    changes = (end_offsets - earlier_offsets) / lags[2] ** 0.5
    decay_rate = compute_rate(0, 2)
    scatter = np.sqrt((changes @ changes + 3 * (0.12 * decay_rate) ** 2) / (seed_count + 2))
    steepening = seed_count / (seed_count + 3) * np.log(compute_rate(0, 1) / compute_rate(1, 3))
    return CaseTrend(
        end, log_apertures[:, 0], decay_rate, float(steepening.clip(-1, 1)), float(persistence), float(scatter)
    )


def extrapolate_trend(trend: CaseTrend, turns: np.ndarray, prior: DecayPrior = LHC_PRIOR) -> np.ndarray:
    """Predict the aperture of each seed of a case.

    Parameters
    ----------
    trend : CaseTrend
    turns : numpy.ndarray
        Numbers of turns at which to predict.
    prior : DecayPrior

    Returns
    -------
    numpy.ndarray
        Shape (3, seed count, len(turns)): the aperture, and the lower and upper bound of its 90% interval.
    """
    end_values = trend.end_log_apertures
    decades = (np.log10(turns) - trend.end_log10_turns).clip(0)
    relaxation = np.exp(-decades[:, None] * (1 + _QUADRATURE_NODES) / 2 / prior.relaxation_decades)
    log_rate_ratio = np.log(trend.decay_rate / prior.rate) + prior.momentum * trend.steepening
    decay = decades * (prior.rate * np.exp(relaxation * log_rate_ratio) @ _QUADRATURE_WEIGHTS) / 2
    mean, offset_factor = end_values.mean(), trend.persistence**decades
    median = np.minimum(mean - decay + (end_values - mean)[:, None] * offset_factor, end_values[:, None])
    variance_per_decade = trend.scatter**2 * (offset_factor**2 + 1 / len(end_values)) + _MIN_DECAY_RATE**2
    seed_width = Z_90 * np.sqrt(decades * variance_per_decade)
    log_width = prior.log_width * np.maximum(decades, 1) ** 0.5
    low = median - np.hypot(decay * np.expm1(log_width), seed_width)
    high = median + np.hypot(decay * np.expm1(-log_width), seed_width)
    return np.exp([median, low, np.minimum(high, end_values[:, None])])


def truncate_curve(curve: Curve, max_turns: float) -> Curve:
    turns, da = curve
    return turns[turns <= max_turns], da[turns <= max_turns]


def fit_prior(cases: Sequence[Sequence[Curve]], cutoffs: Sequence[float]) -> DecayPrior:
    """Fit the prior by backtesting: truncate each case at each number of turns in `cutoffs`, and predict its end."""
    from scipy import optimize

    backtests = [
        (
            estimate_trend([truncate_curve(curve, cutoff) for curve in case]),
            np.array([max(turns[-1] for turns, _ in case)]),
            np.array([da[-1] for _, da in case]),
        )
        for case in cases
        for cutoff in cutoffs
    ]

    def create_prior(parameters: np.ndarray, log_width: float) -> DecayPrior:
        return DecayPrior(float(np.exp(parameters[0])), float(np.exp(parameters[1])), float(parameters[2]), log_width)

    def compute_residuals(parameters: np.ndarray, log_width: float = 0) -> np.ndarray:
        prior = create_prior(parameters, log_width)
        return np.hstack(
            [np.log(extrapolate_trend(trend, turns, prior)[..., 0] / da) for trend, turns, da in backtests]
        )

    optimum = optimize.least_squares(
        lambda parameters: compute_residuals(parameters)[0], [-3, 0, 0], loss="soft_l1", f_scale=0.01
    ).x

    def compute_coverage_deficit(log_width: float) -> float:
        _, low, high = compute_residuals(optimum, log_width)
        return float(np.mean((low > 0) | (high < 0))) - 0.1

    return create_prior(optimum, optimize.bisect(compute_coverage_deficit, 0, 2, xtol=1e-3))
