"""The result of testing one batch, from its fit and its toys."""

import math
from dataclasses import dataclass, field

import numpy as np

from lhcml_dist.learn.kernel import p_values
from lhcml_dist.learn.kernel.attribution import compare_rate_with_shapes, compute_rate_deviance
from lhcml_dist.store.arrays import Arrays


@dataclass(frozen=True)
class Verdict:
    """The result for one batch. All fields but `shares` are columns of the table `tests`.

    Attributes
    ----------
    size : int
        Number of events tested.
    t : float
        The test statistic, combined over all kernel widths.
    p_value : float
        Not adjusted for the number of batches.
    z : float
        The one-sided significance of `p_value`.
    top_feature : str
        The key of the largest of `shares`.
    effect_size : float
        Approximately the root-mean-square relative difference between the two densities.
    p_method : str
        toys, chi2 tail, exponential tail, bound or poisson.
    toys : int
        Number of toys behind `p_value`.
    sigma : float
        The most sensitive kernel width.
    null : str
        The origin of the toys: spare, removed or permutation; or poisson for an empty batch.
    shares : dict of str to float
        Each feature's fraction of the discrepancy, and the event rate's if it dominates.
    """

    size: int
    t: float
    p_value: float
    z: float
    top_feature: str
    effect_size: float
    p_method: str
    toys: int
    sigma: float
    null: str
    shares: dict[str, float] = field(repr=False)


@dataclass(frozen=True)
class BatchResult:
    verdict: Verdict
    fit: Arrays
    """The result of `ReferenceModel.fit_batch`."""
    toys: np.ndarray
    """t, with shape (toys, widths)."""
    sigma_index: int
    """The index of the most sensitive width."""
    expected: float | None
    """The setting `expected`, divided by the batch's event weight."""


def compare_with_toys(
    fit: Arrays, toys: np.ndarray, size: int, expected: float | None, null: str, columns: list[str]
) -> BatchResult:
    """Rank the `fit` of a batch of `size` events among `toys`."""
    t, log_p = p_values.combine_statistics(np.vstack([fit["t"], toys]))
    p, p_method = p_values.compute_p_value(t[0], t[1:])
    sigma_index = int(log_p[0].argmin())
    excess_t = max(0.0, fit["t"][sigma_index] - toys[:, sigma_index].mean())
    shares = _compute_shares(fit["score"], columns, compute_rate_deviance(size, expected) if expected else 0.0)
    verdict = Verdict(
        size=size,
        t=float(t[0]),
        p_value=p,
        z=p_values.compute_z_score(p, len(toys)),
        top_feature=max(shares, key=shares.__getitem__),
        effect_size=float(np.sqrt(excess_t / size)),
        p_method=p_method,
        toys=len(toys),
        sigma=float(fit["sigma"][sigma_index]),
        null=null,
        shares=shares,
    )
    return BatchResult(verdict, fit, toys, sigma_index, expected)


def evaluate_empty_batch(expected: float, toy_count: int, columns: list[str]) -> BatchResult:
    """Use the Poisson probability of no events as the p-value, which needs no fit. `toy_count` only caps z."""
    p, rate_name = max(math.exp(-expected), p_values.MIN_P_VALUE), _choose_rate_name(columns)
    verdict = Verdict(
        size=0,
        t=compute_rate_deviance(0, expected),
        p_value=p,
        z=p_values.compute_z_score(p, toy_count),
        top_feature=rate_name,
        effect_size=1.0,
        p_method="poisson",
        toys=0,
        sigma=math.nan,
        null="poisson",
        shares={rate_name: 1.0},
    )
    return BatchResult(verdict, dict.fromkeys(["t", "sigma", "ks"], np.empty(0)), np.empty((0, 0)), 0, expected)


def _compute_shares(scores: np.ndarray, names: list[str], rate_deviance: float) -> dict[str, float]:
    """Normalise the features' `scores`, which measure shapes only. The rate is added if it dominates."""
    rescaled_scores = compare_rate_with_shapes(rate_deviance, scores)
    if rescaled_scores is not None:
        names, scores = [*names, _choose_rate_name(names)], np.append(rescaled_scores, rate_deviance)
    return dict(zip(names, (scores / scores.sum()).tolist(), strict=True))


def _choose_rate_name(columns: list[str]) -> str:
    return "event rate" if "rate" in columns else "rate"
