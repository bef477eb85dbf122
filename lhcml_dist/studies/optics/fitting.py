"""The default method: a Bayesian fit of the exact optics."""

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.errors import format_list
from lhcml_dist.learn.optics.inference import Prior, infer_errors
from lhcml_dist.learn.optics.lattice import Lattice
from lhcml_dist.learn.optics.readings import Readings
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import TaskResources
from lhcml_dist.studies.optics.results import ERROR_SAMPLE_COUNT, ErrorEstimate

_MIN_SIMILARITY, _MAX_SIMILAR_MAGNETS = 0.99, 9


def estimate_by_fit(
    work: Work,
    lattice: Lattice,
    readings: Readings,
    measured: np.ndarray,
    prior: Prior,
    candidate_names: list[str],
    seed: int,
    task_memory: int,
) -> ErrorEstimate:
    resources = TaskResources(memory=task_memory)
    unit = _fit_errors.create_unit(lattice, readings, measured, prior, candidate_names, seed, resources=resources)
    fit = work.compute("Fit", [unit])[unit.key]
    located = pd.DataFrame({name: fit[name] for name in ("suspect", "significance", "dk1l", "magnets", "rivals")})
    return ErrorEstimate(
        magnet_columns={"dk1l": fit["errors"]}
        | {name: fit[name] for name in ("sigma", "determined", "located", "alike")},
        error_samples=fit["error_samples"],
        reading_columns={"sigma": fit["noise"], "doubted": fit["is_outlier"]},
        tables={"located": located},
        summary={
            "located": fit["suspect"].tolist(),
            "spread": float(fit["prior_scale"]),
            "converged": bool(fit["converged"]),
        },
    )


@task("optics.fit", version=1)
def _fit_errors(
    lattice: Lattice, readings: Readings, measured: np.ndarray, prior: Prior, candidate_names: list[str], seed: int
) -> Arrays:
    """Reduce the posterior to columns. The first `candidate_names` are those of the magnets."""
    posterior = infer_errors(lattice, readings, measured, prior)
    magnet_count, large_errors = len(posterior.errors), posterior.large_errors
    sigma = np.sqrt(np.diag(posterior.covariance).clip(1e-12 * posterior.prior_variance))
    eigenvalues, eigenvectors = np.linalg.eigh(posterior.covariance / np.outer(sigma, sigma))
    correlation_root = (eigenvectors * np.sqrt(eigenvalues.clip(0))) @ eigenvectors.T
    normal_draws = np.random.default_rng(seed).standard_normal((ERROR_SAMPLE_COUNT, magnet_count))
    similar_indices = [
        [index for index in np.argsort(-row, kind="stable")[:_MAX_SIMILAR_MAGNETS] if row[index] > _MIN_SIMILARITY]
        for row in np.abs(posterior.similarity) - np.eye(magnet_count)
    ]
    member_indices = [prior.candidates[:, [error.candidate_index]].indices for error in large_errors]
    alternative_names = [
        format_list(candidate_names[index] for index in error.variances if index != error.candidate_index)
        for error in large_errors
    ]

    def join_names(index_lists: list) -> np.ndarray:
        return np.array([" ".join(candidate_names[index] for index in indices) for indices in index_lists], str)

    return {
        "errors": posterior.errors,
        "sigma": sigma,
        "error_samples": normal_draws @ correlation_root * sigma,
        "determined": (1 - sigma**2 / posterior.prior_variance).clip(0),
        "alike": join_names(similar_indices),
        "located": np.isin(np.arange(magnet_count), np.concatenate([[], *member_indices])),
        "suspect": np.array([candidate_names[error.candidate_index] for error in large_errors], str),
        "significance": np.array([error.significance for error in large_errors], float),
        "magnets": join_names(member_indices),
        "dk1l": np.array([posterior.errors[indices].sum() for indices in member_indices], float),
        "rivals": np.array(alternative_names, str),
        "noise": posterior.noise,
        "is_outlier": posterior.is_outlier,
        "prior_scale": np.array(posterior.prior_scale),
        "converged": np.array(posterior.converged),
    }
