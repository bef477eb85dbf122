"""Gaussian process regression with a Matern kernel, for clustered rows with a random offset in each group."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.spatial.distance import cdist

_MAX_POINT_COUNT, _BLOCK_ROW_COUNT = 750, 1024
_LOG_LENGTH_BOUNDS, _LOG_VARIANCE_BOUNDS = np.log([0.02, 20.0]), np.log([1e-4, 50.0])


@dataclass(frozen=True)
class GaussianProcess:
    points: np.ndarray
    length_scales: np.ndarray
    weights: np.ndarray
    whitening: np.ndarray
    """The inverse of the Cholesky factor of the points' covariance."""
    mean: np.ndarray
    signal_variance: np.ndarray
    noise_variance: np.ndarray
    """The variance of a row in a new group around the latent function."""

    def compute_covariance(self, x: np.ndarray, other: np.ndarray) -> np.ndarray:
        return self.signal_variance * _evaluate_matern(cdist(x / self.length_scales, other / self.length_scales))[0]

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean and standard deviation of the latent function."""
        results = []
        for block in split_into_blocks(x):
            covariance = self.compute_covariance(block, self.points)
            results.append([covariance @ self.weights, ((covariance @ self.whitening.T) ** 2).sum(1)])
        mean, explained_variance = np.hstack(results)
        return self.mean + mean, np.sqrt((self.signal_variance - explained_variance).clip(0))


def split_into_blocks(x: np.ndarray) -> list[np.ndarray]:
    """Split rows to bound the memory of a matrix product."""
    return np.array_split(x, 1 + len(x) // _BLOCK_ROW_COUNT)


def _evaluate_matern(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Matern 5/2 kernel, and -2 times its derivative with respect to the squared distance."""
    scaled = 5**0.5 * distances
    decay = np.exp(-scaled)
    return (1 + scaled + scaled**2 / 3) * decay, 5 / 3 * (1 + scaled) * decay


def _assign_cells(x: np.ndarray) -> np.ndarray:
    """Return each row's cell on the finest grid that has at most `_MAX_POINT_COUNT` occupied cells."""
    for width in 0.002 * 1.25 ** np.arange(40):
        grid = np.round((x - np.median(x, 0)) / width)
        cells = np.unique(grid @ np.random.default_rng(0).random(x.shape[1]), return_inverse=True)[1]
        if cells.max() < _MAX_POINT_COUNT:
            break
    return cells


class _Posterior:
    """The posterior of the hyperparameters, given standardised cell means.

    `log_parameters` has the logarithms of the length scales, then of the signal, row, cell and group variances.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> None:
        cells = _assign_cells(x)
        self.row_counts = np.bincount(cells)
        row_weights = 1 / self.row_counts[cells]
        averaging = sparse.csr_array((row_weights, (cells, np.arange(len(cells)))))
        group_fractions = sparse.csr_array((row_weights, (cells, groups)))
        self.group_kernel = (group_fractions @ group_fractions.T).toarray()
        self.points, cell_means = averaging @ x, averaging @ y
        self.mean, self.scale = cell_means.mean(), cell_means.std() or 1.0
        self.values = (cell_means - self.mean) / self.scale
        self.within_sum_of_squares = (((y - cell_means[cells]) / self.scale) ** 2).sum()
        self.replicate_count = len(y) - len(cell_means)
        self.prior_mean = np.log([*[0.4] * x.shape[1], 1, 0.03, 0.03, 0.03])

    def factorize_covariance(self, log_parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the kernel matrix, its derivative, the covariance's Cholesky factor, and the weights."""
        scaled_points = self.points / np.exp(log_parameters[:-4])
        signal, row, cell, group = np.exp(log_parameters[-4:])
        kernel, derivative = _evaluate_matern(cdist(scaled_points, scaled_points))
        covariance = signal * kernel + group * self.group_kernel + np.diag(row / self.row_counts + cell)
        cholesky = linalg.cholesky(covariance, lower=True)
        return kernel, derivative, cholesky, linalg.cho_solve((cholesky, True), self.values)

    def compute_loss(self, log_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior and its gradient."""
        kernel, derivative, cholesky, weights = self.factorize_covariance(log_parameters)
        scaled_points, variances = self.points / np.exp(log_parameters[:-4]), np.exp(log_parameters[-4:])
        inverse = linalg.lapack.dpotri(cholesky, lower=True)[0]
        # Twice the gradient of the loss with respect to the covariance matrix.
        adjoint = inverse + np.tril(inverse, -1).T - np.outer(weights, weights)
        diagonal, pair_weights = np.diag(adjoint), adjoint * derivative * variances[0]
        length_gradient = pair_weights.sum(1) @ scaled_points**2
        length_gradient -= (scaled_points * (pair_weights @ scaled_points)).sum(0)
        traces = [
            (adjoint * kernel).sum(),
            diagonal @ (1 / self.row_counts),
            diagonal.sum(),
            (adjoint * self.group_kernel).sum(),
        ]
        within_chi2 = self.within_sum_of_squares / variances[1]
        variance_gradient = variances / 2 * traces
        variance_gradient[1] += (self.replicate_count - within_chi2) / 2
        loss = self.values @ weights / 2 + np.log(np.diag(cholesky)).sum()
        loss += (self.replicate_count * log_parameters[-3] + within_chi2) / 2
        prior_offsets = log_parameters - self.prior_mean
        return loss + (prior_offsets**2).sum() / 8, np.append(length_gradient, variance_gradient) + prior_offsets / 4


def fit_process(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> GaussianProcess:
    """Fit a Gaussian process. Its hyperparameters maximise the marginal likelihood under a weak log-normal prior.

    Parameters
    ----------
    x : numpy.ndarray
        Shape (row count, feature count), with each feature scaled to a range of 1. Nearby rows are averaged.
    y : numpy.ndarray
        The target of each row.
    groups : numpy.ndarray
        The group index of each row. The rows of a group share a random offset.

    Returns
    -------
    GaussianProcess
    """
    posterior = _Posterior(x, y, groups)
    bounds = [_LOG_LENGTH_BOUNDS] * x.shape[1] + [_LOG_VARIANCE_BOUNDS] * 4
    optimum = optimize.minimize(
        posterior.compute_loss, posterior.prior_mean, jac=True, bounds=bounds, options={"ftol": 1e-5, "maxiter": 60}
    ).x
    _, _, cholesky, weights = posterior.factorize_covariance(optimum)
    variances = np.exp(optimum[-4:]) * posterior.scale**2
    return GaussianProcess(
        points=posterior.points,
        length_scales=np.exp(optimum[:-4]),
        weights=weights / posterior.scale,
        whitening=linalg.lapack.dtrtri(cholesky, lower=True)[0] / posterior.scale,
        mean=posterior.mean,
        signal_variance=variances[0],
        noise_variance=variances[1:].sum(),
    )
