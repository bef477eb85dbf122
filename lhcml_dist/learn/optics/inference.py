"""Gradient errors from measured optics: Gauss-Newton iterations on the exact optics, with an empirical Bayes prior.

Each iteration also estimates the noise, downweights outlying readings, and searches for large errors.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from lhcml_dist.learn.optics.large_errors import LargeError, build_prior_factor, locate_large_errors
from lhcml_dist.learn.optics.lattice import Lattice, compute_optics_change, compute_response
from lhcml_dist.learn.optics.readings import BETA, DISPERSION, PHASE, Readings

_MAX_ITERATIONS = 40
_WARMUP_ITERATIONS = 3
"""Iterations before reweighting and the search for large errors start."""
_STUDENT_DEGREES_OF_FREEDOM = 8.0
_MIN_PRIOR_VARIANCE_SCALE = 0.03**2
_MIN_NOISE = {PHASE: 1e-5, BETA: 5e-3, DISPERSION: 1e-4}
_NOISE_GROUP_KINDS = (PHASE, PHASE, BETA, DISPERSION)
"""The kind of reading in each group of noise sources. Group 0 is the monitors; group 1 + kind is the readings."""


@dataclass(frozen=True)
class Prior:
    sigma: np.ndarray
    """Rms error of each magnet's K1L."""
    family_ids: np.ndarray
    """Magnets with one id share a fitted factor on `sigma`."""
    candidates: sparse.csc_array
    """Patterns that a large error may have, as (magnet, candidate): each single magnet, then each circuit."""

    def get_cache_key(self) -> tuple[np.ndarray, ...]:
        return self.sigma, self.family_ids, self.candidates.data, self.candidates.indices, self.candidates.indptr


class Posterior(NamedTuple):
    errors: np.ndarray
    covariance: np.ndarray
    prior_variance: np.ndarray
    large_errors: list[LargeError]
    similarity: np.ndarray
    """Cosine similarity of each two magnets' effects on the readings."""
    prior_scale: float
    """Fitted rms error, relative to `Prior.sigma`."""
    noise: np.ndarray
    """Fitted standard deviation of each reading."""
    is_outlier: np.ndarray
    """Readings whose weight was reduced more than tenfold."""
    converged: bool


class _NoiseModel:
    """Independent noise sources: one per monitor and plane, then one per reading.

    A source's variance is its nominal one, times its group's scale, times its own inflation if it is an outlier.
    """

    def __init__(self, readings: Readings, measured: np.ndarray) -> None:
        incidence, monitor_variances = readings.build_monitor_noise()
        self.incidence = sparse.hstack([incidence, sparse.eye_array(len(measured))], format="csc")
        self.correlated_pairs = (abs(self.incidence) @ abs(self.incidence).T).nonzero()
        self.group_ids = np.concatenate([np.zeros(len(monitor_variances), int), 1 + readings.kind])
        self.nominal_variances = np.concatenate([monitor_variances, readings.sigma**2])
        self.inflation = np.ones(len(self.nominal_variances))
        median_variances = np.array(
            [_compute_median(self.nominal_variances[self.group_ids == group_id], default=1) for group_id in range(4)]
        )
        self.min_scales = np.array([_MIN_NOISE[kind] for kind in _NOISE_GROUP_KINDS]) ** 2 / median_variances
        self.min_scales[1 + BETA] = 1
        # Initially a tenth of the signal counts as noise, to cover the linearisation error of the first step.
        signal_power = np.array(
            [_compute_median(measured[readings.kind == kind] ** 2, default=0) for kind in _NOISE_GROUP_KINDS]
        )
        self.scales = np.maximum([0.5, 0.25, 1, 1], 0.01 * signal_power / median_variances)
        # Gross outliers would make the first steps diverge, so they start with a low weight.
        reading_sources = slice(len(monitor_variances), None)
        reading_variances = self.variances[reading_sources]
        is_gross_outlier = measured**2 > 100 * np.maximum(signal_power[1 + readings.kind], reading_variances)
        self.inflation[reading_sources] = np.where(is_gross_outlier, measured**2 / reading_variances, 1)

    @property
    def variances(self) -> np.ndarray:
        return self.nominal_variances * self.scales[self.group_ids] * self.inflation

    def compute_covariance(self) -> sparse.sparray:
        return self.incidence.multiply(self.variances) @ self.incidence.T

    def find_outliers(self) -> np.ndarray:
        return np.abs(self.incidence) @ (self.inflation > 10) > 0

    def update_variances(self, precision: np.ndarray, dual_weights: np.ndarray, reweight: bool) -> None:
        """Apply MacKay's update to the scales and, if `reweight`, the Student-t EM update to the inflation."""
        variances = self.variances
        sparse_precision = sparse.csr_array((precision[self.correlated_pairs], self.correlated_pairs), precision.shape)
        effective_counts = variances * self.incidence.multiply(sparse_precision @ self.incidence).sum(0)
        chi_squares = variances * (self.incidence.T @ dual_weights) ** 2
        group_chi_squares = np.bincount(self.group_ids, chi_squares, 4) + 1e-9
        factors = group_chi_squares / (np.bincount(self.group_ids, effective_counts, 4) + 1e-9)
        if reweight:
            expected_squares = self.inflation * (chi_squares + 1 - effective_counts)
            self.inflation = (_STUDENT_DEGREES_OF_FREEDOM + expected_squares) / (_STUDENT_DEGREES_OF_FREEDOM + 1)
        self.scales = np.maximum(self.scales * factors.clip(0.05, 20), self.min_scales)


def _compute_median(values: np.ndarray, default: float) -> float:
    return np.median(values) if len(values) else default


class _LinearSolution(NamedTuple):
    errors: np.ndarray
    large_errors: list[LargeError]
    prior_factor: np.ndarray
    precision: np.ndarray
    """Inverse of the readings' marginal covariance."""
    dual_weights: np.ndarray
    """`precision` times the readings."""
    information: np.ndarray
    gradient: np.ndarray


def infer_errors(lattice: Lattice, readings: Readings, measured: np.ndarray, prior: Prior) -> Posterior:
    """Estimate each magnet's error of K1L.

    Parameters
    ----------
    lattice
        The design optics.
    readings
        The kind, monitors and nominal uncertainty of each element of `measured`.
    measured
        Measured deviations from the design.
    prior
        Initial rms errors, and the candidates for large errors.

    Returns
    -------
    Posterior
        The Gaussian approximation at the last iteration.
    """
    noise_model, family_scales = _NoiseModel(readings, measured), np.ones(prior.family_ids.max() + 1)
    errors, predicted = np.zeros(len(prior.sigma)), np.zeros(len(measured))
    overall_scale, converged = 1.0, False
    for iteration in range(_MAX_ITERATIONS):
        is_warmed_up = iteration >= _WARMUP_ITERATIONS
        jacobian = readings.extract_values(compute_response(lattice, errors))
        prior_variance = prior.sigma**2 * family_scales[prior.family_ids]
        noise_covariance = noise_model.compute_covariance()
        noise_variance = noise_covariance.diagonal()
        target = measured - predicted + errors @ jacobian
        solution = _solve_linearised(jacobian, target, prior_variance, noise_covariance, prior.candidates, is_warmed_up)

        previous_predicted, previous_log_variances = predicted, np.log([*noise_variance, overall_scale])
        errors, predicted = _search_line(
            lattice, readings, measured, errors, solution.errors, predicted, noise_variance
        )
        noise_model.update_variances(solution.precision, solution.dual_weights, reweight=is_warmed_up)
        overall_scale, family_scales = _update_prior_scales(
            prior.family_ids,
            family_scales,
            prior_variance * solution.gradient**2,
            prior_variance * np.diag(solution.information),
        )

        step_size = np.sqrt(np.mean((predicted - previous_predicted) ** 2 / noise_variance))
        drift = np.abs(np.log([*noise_model.compute_covariance().diagonal(), overall_scale]) - previous_log_variances)
        if iteration > _WARMUP_ITERATIONS + 1 and step_size < 0.03 and max(np.median(drift), drift[-1]) < 0.05:
            converged = True
            break
    prior_covariance = np.diag(prior_variance) + solution.prior_factor @ solution.prior_factor.T
    directions = jacobian / np.sqrt(noise_variance)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-300)
    return Posterior(
        errors=errors,
        covariance=prior_covariance - prior_covariance @ solution.information @ prior_covariance,
        prior_variance=np.diag(prior_covariance),
        large_errors=solution.large_errors,
        similarity=directions @ directions.T,
        prior_scale=overall_scale**0.5,
        noise=np.sqrt(noise_variance),
        is_outlier=noise_model.find_outliers(),
        converged=converged,
    )


def _solve_linearised(
    jacobian: np.ndarray,
    target: np.ndarray,
    prior_variance: np.ndarray,
    noise_covariance: sparse.sparray,
    candidates: sparse.csc_array,
    search_large_errors: bool,
) -> _LinearSolution:
    """Solve the linear Gaussian model `target = errors @ jacobian + noise`."""
    scaled_jacobian = jacobian * np.sqrt(prior_variance)[:, None]
    precision = _invert_positive_definite(scaled_jacobian.T @ scaled_jacobian + noise_covariance)
    weighted_jacobian = jacobian @ precision
    information = weighted_jacobian @ jacobian.T
    large_errors = (
        locate_large_errors(candidates, information, weighted_jacobian @ target) if search_large_errors else []
    )
    prior_factor = build_prior_factor(candidates, large_errors)
    if large_errors:  # Woodbury update for the prior's new low-rank term
        reading_factor, magnet_factor = weighted_jacobian.T @ prior_factor, information @ prior_factor
        inverse_capacitance = np.linalg.inv(np.eye(prior_factor.shape[1]) + prior_factor.T @ magnet_factor)
        precision -= reading_factor @ inverse_capacitance @ reading_factor.T
        information -= magnet_factor @ inverse_capacitance @ magnet_factor.T
    dual_weights = precision @ target
    gradient = jacobian @ dual_weights
    errors = prior_variance * gradient + prior_factor @ (prior_factor.T @ gradient)
    return _LinearSolution(errors, large_errors, prior_factor, precision, dual_weights, information, gradient)


def _invert_positive_definite(matrix: np.ndarray) -> np.ndarray:
    cholesky_factor = linalg.cholesky(matrix, lower=True, check_finite=False)
    lower_triangle, _ = linalg.lapack.dpotri(cholesky_factor, lower=True, overwrite_c=True)
    return lower_triangle + np.tril(lower_triangle, -1).T


def _search_line(
    lattice: Lattice,
    readings: Readings,
    measured: np.ndarray,
    errors: np.ndarray,
    proposed_errors: np.ndarray,
    predicted: np.ndarray,
    noise_variance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Halve the step until the ring is stable and the loss grows by under 20%. Return the errors and their readings."""
    trial_errors = errors + 0.5 ** np.arange(8)[:, None] * (proposed_errors - errors)
    optics = compute_optics_change(lattice, trial_errors)
    trial_readings = readings.extract_values(optics)
    residuals = measured - np.vstack([predicted, trial_readings])
    losses = np.log1p(residuals**2 / noise_variance / _STUDENT_DEGREES_OF_FREEDOM).mean(1)
    accepted = np.flatnonzero((losses[1:] < 1.2 * losses[0] + 0.02) & np.isfinite(optics.tune).all(1))
    return (trial_errors[accepted[0]], trial_readings[accepted[0]]) if len(accepted) else (errors, predicted)


def _update_prior_scales(
    family_ids: np.ndarray, family_scales: np.ndarray, chi_squares: np.ndarray, effective_counts: np.ndarray
) -> tuple[float, np.ndarray]:
    """MacKay's update of the variance scales, overall and by family. Weakly constrained families shrink to overall."""
    squares = family_scales * np.bincount(family_ids, chi_squares)
    counts = np.bincount(family_ids, effective_counts)
    fitted_scales = (squares / counts.clip(1e-12)).clip(_MIN_PRIOR_VARIANCE_SCALE)
    geometric_mean = np.exp(np.average(np.log(fitted_scales), weights=counts + 1e-12))
    overall_scale = float((fitted_scales.clip(max=10 * geometric_mean) @ counts + 0.5) / (counts.sum() + 0.5))
    weights = counts / (counts + 8)
    return overall_scale, (weights * fitted_scales + (1 - weights) * overall_scale).clip(_MIN_PRIOR_VARIANCE_SCALE)
