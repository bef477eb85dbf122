"""Attribution of the difference between a batch and a reference to features."""

import numpy as np
from scipy.special import chdtrc, chdtri, xlogy

_MARGINAL_QUANTILES = (0.002, 0.01, 0.04, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.96, 0.99, 0.998)
_PAIR_QUANTILES = (0.25, 0.5, 0.75)
_MAX_PAIRED_FEATURES = 100
_MIN_SCORE = 1e-12
_RATE_ALPHA = 0.01
_SHAPE_ALPHA = 0.001
_RATE_DOMINANCE = 4


class Attribution:
    """Scores each feature by the deviance of its histogram, minus the deviance expected under the null.

    A change in the joint distribution of two features, beyond their marginals, adds half its deviance to both.
    """

    def __init__(self, reference: np.ndarray, weights: np.ndarray | None) -> None:
        weights = np.ones(len(reference)) if weights is None else weights
        weights = weights * (weights.sum() / np.square(weights).sum())  # the sum is now the effective sample size
        # Where it loses no information, rounding to float32 makes values match whichever precision they were saved in.
        spread, magnitude = np.ptp(reference, axis=0), np.abs(reference).max(0)
        self._fits_float32 = ((spread == 0) | (spread > 1e-2 * magnitude)) & (magnitude < 1e30) & (magnitude > 1e-30)
        reference = self._round_to_float32(reference)
        order = np.argsort(reference.T, axis=1)
        self._sorted_values = np.take_along_axis(reference.T, order, axis=1)
        self._cdf = np.pad(np.cumsum(weights[order], axis=1) / weights.sum(), ((0, 0), (1, 0)))
        self._marginal_edges = self._compute_quantiles(_MARGINAL_QUANTILES)
        self._pair_edges = self._compute_quantiles(_PAIR_QUANTILES)
        self._marginal_counts = self._count_marginals(reference, weights)
        self._pair_counts = self._count_pairs(reference, weights)

    def score_features(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """Return each feature's excess deviance, `score`, and its Kolmogorov-Smirnov distance, `ks`."""
        batch, weights = self._round_to_float32(batch), np.ones(len(batch))
        deviance, dof = _compute_deviance(self._marginal_counts, self._count_marginals(batch, weights))
        score = np.maximum(deviance - dof, 0) + 1e-6 * deviance + _MIN_SCORE
        if len(self._pair_counts):
            score += _score_interactions(self._pair_counts, self._count_pairs(batch, weights)) / 2
        distances = [self._compute_ks_distance(feature, values) for feature, values in enumerate(batch.T)]
        return {"score": score, "ks": np.array(distances)}

    def _round_to_float32(self, events: np.ndarray) -> np.ndarray:
        return np.where(self._fits_float32, events.clip(-1e38, 1e38).astype(np.float32), events)

    def _compute_quantiles(self, levels: tuple[float, ...]) -> np.ndarray:
        features = zip(self._sorted_values, self._cdf, strict=True)
        return np.array([values[np.searchsorted(cdf[1:-1], levels)] for values, cdf in features])

    def _count_marginals(self, events: np.ndarray, weights: np.ndarray) -> np.ndarray:
        bins = _assign_bins(self._marginal_edges, events)
        return np.array([np.bincount(row, weights, 2 * len(_MARGINAL_QUANTILES) + 1) for row in bins])

    def _count_pairs(self, events: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the contingency table of each pair, with shape (features, features, bins, bins)."""
        feature_count, bin_count = events.shape[1], len(_PAIR_QUANTILES) + 1
        if not 1 < feature_count <= _MAX_PAIRED_FEATURES:
            return np.empty(0)
        one_hot = np.eye(bin_count)[_assign_bins(self._pair_edges, events).T // 2].reshape(len(events), -1)
        counts = (one_hot.T * weights) @ one_hot
        return counts.reshape(feature_count, bin_count, feature_count, bin_count).transpose(0, 2, 1, 3)

    def _compute_ks_distance(self, feature: int, values: np.ndarray) -> float:
        values, reference, reference_cdf = np.sort(values), self._sorted_values[feature], self._cdf[feature]
        batch_cdf = np.arange(len(values) + 1) / len(values)
        excess = batch_cdf[1:] - reference_cdf[np.searchsorted(reference, values, side="right")]
        deficit = reference_cdf[np.searchsorted(reference, values)] - batch_cdf[:-1]
        return float(max(excess.max(), deficit.max()))


def compute_rate_deviance(count: int, expected: float) -> float:
    """Return the Poisson deviance: a chi-square with one degree of freedom if `expected` is the true mean."""
    return float(2 * (xlogy(count, count / expected) - count + expected))


def compare_rate_with_shapes(rate_deviance: float, feature_scores: np.ndarray) -> np.ndarray | None:
    """Return `feature_scores` on the scale of `rate_deviance` if the rate dominates, and otherwise None.

    The top score is the maximum over all features, each with many bins, so it is converted to the deviance with one
    degree of freedom that has the same p-value. The rate must be significant and exceed that: by the factor
    `_RATE_DOMINANCE` if the shape differs at `_SHAPE_ALPHA`.
    """
    top_score, dof = feature_scores.max(), len(_MARGINAL_QUANTILES)
    shape_p_value = min(1.0, len(feature_scores) * chdtrc(dof, top_score + dof))
    shape_deviance = np.clip(chdtri(1, shape_p_value), _MIN_SCORE, top_score)
    threshold = shape_deviance * (_RATE_DOMINANCE if shape_p_value < _SHAPE_ALPHA else 1)
    if rate_deviance <= max(threshold, chdtri(1, _RATE_ALPHA)):
        return None
    return feature_scores * (shape_deviance / top_score)


def _assign_bins(edges: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Return bin indices with shape (features, events). A value that equals several edges gets a separate bin."""
    bins = []
    for feature_edges, values in zip(edges, events.T, strict=True):
        left, right = np.searchsorted(feature_edges, values), np.searchsorted(feature_edges, values, side="right")
        bins.append(2 * left + (right - left > 1))
    return np.array(bins)


def _compute_log_likelihood(counts: np.ndarray) -> np.ndarray:
    """Return the maximum multinomial log-likelihood of histograms along the last axis."""
    total = counts.sum(-1)
    return xlogy(counts, counts).sum(-1) - xlogy(total, total)


def _compute_deviance(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the G statistic of two histograms along the last axis, and its degrees of freedom."""
    pooled = first + second
    deviance = 2 * (_compute_log_likelihood(first) + _compute_log_likelihood(second) - _compute_log_likelihood(pooled))
    return np.maximum(deviance, 0), np.count_nonzero(pooled, axis=-1) - 1


def _score_interactions(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each feature's largest pair deviance, minus the marginal deviances and a three-sigma fluctuation."""
    joint, joint_dof = _compute_deviance(first.reshape(*first.shape[:2], -1), second.reshape(*first.shape[:2], -1))
    marginal, marginal_dof = np.diag(joint), np.diag(joint_dof)
    dof = np.maximum(joint_dof - marginal_dof - marginal_dof[:, None], 0)
    excess = joint - marginal - marginal[:, None] - dof - 3 * np.sqrt(2 * dof)
    return np.maximum(excess, 0).max(axis=1)
