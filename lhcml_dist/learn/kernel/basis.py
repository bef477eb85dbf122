"""A low-rank basis of Gaussian kernels that spans the same functions as all the Nystrom centres."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_PIVOT_BLOCK_SIZE = 96
_MIN_EXPONENT = -100.0  # prevents subnormal kernel values and products, which are slow


def compute_gaussian_kernel(x: Tensor, y: Tensor, sigma: float) -> Tensor:
    """Return exp(-|x - y|^2 / 2 sigma^2) for all pairs of rows, with the exponent from one matrix product."""
    x, y = x / sigma, y / sigma
    left = torch.cat([x, -0.5 * x.square().sum(1, keepdim=True), torch.ones_like(x[:, :1])], 1)
    right = torch.cat([y, torch.ones_like(y[:, :1]), -0.5 * y.square().sum(1, keepdim=True)], 1)
    return (left @ right.T).clamp_(_MIN_EXPONENT, 0.0).exp_()


@dataclass(frozen=True)
class Basis:
    """Whitened kernel features, in which the penalty a'Ka is the sum of the squared coefficients."""

    pivots: Tensor
    sigma: float
    whitening: Tensor
    overflow_distance: float | None
    """If set, one more function rises from 0 to 1 beyond this many sigmas from every pivot, where kernels vanish."""

    @property
    def rank(self) -> int:
        return len(self.whitening)

    def compute_kernels(self, x: Tensor) -> Tensor:
        if self.overflow_distance is None:
            return compute_gaussian_kernel(x, self.pivots, self.sigma)
        kernels = compute_gaussian_kernel(x, torch.cat([self.pivots, self.pivots[:1]]), self.sigma)
        kernels[:, -1] = (1 - kernels.amax(1) * math.exp(self.overflow_distance**2 / 2)).clamp_(min=0)
        return kernels

    def compute_features(self, x: Tensor) -> Tensor:
        return self.compute_kernels(x) @ self.whitening


def build_basis(
    centres: Tensor,
    sigma: float,
    tolerance: float,
    *,
    max_rank: int | None = None,
    overflow_distance: float | None = None,
) -> Basis:
    """Factorise the kernel matrix of `centres` until no diagonal residual exceeds `tolerance`, or up to `max_rank`.

    This is a blocked Cholesky factorisation with pivots drawn in proportion to the residual. Unlike greedy pivoting,
    it does not spend a limited rank on outliers, and its pivots do not depend on rounding.
    """
    centre_count = len(centres)
    max_rank = min(centre_count, max_rank or centre_count)
    # Far from the origin the exponent loses precision; a residual below that error is noise.
    min_residual = (tolerance + 1e-15 * (centres / sigma).square().sum(1)).clamp(1e-13, 0.5)
    residual = torch.ones_like(min_residual)
    factor = centres.new_empty(max_rank, centre_count)  # rows beyond the rank are never accessed
    rng = np.random.default_rng(0)
    pivots: list[int] = []
    while len(pivots) < max_rank and (candidate_count := int((residual > min_residual).sum())):
        rank = len(pivots)
        # The top k of weight / Exp(1) are a weighted sample without replacement.
        noise = torch.as_tensor(rng.exponential(size=centre_count), device=centres.device)
        block = (residual * (residual > min_residual) / noise).topk(min(_PIVOT_BLOCK_SIZE, candidate_count)).indices
        rows = compute_gaussian_kernel(centres[block], centres, sigma) - factor[:rank, block].T @ factor[:rank]
        # A pivot far smaller than the largest residual would amplify rounding errors.
        min_pivots = min_residual[block].clamp(min=1e-3 * float(residual[block].max()))
        accepted, lower = _factorise_block(rows[:, block].cpu().numpy(), min_pivots.cpu().numpy(), max_rank - rank)
        if not accepted:
            residual[block] = 0
            continue
        lower_tensor = torch.as_tensor(lower, device=rows.device)
        new_rows = torch.linalg.solve_triangular(lower_tensor, rows[accepted], upper=False)
        factor[rank : rank + len(accepted)] = new_rows
        residual -= new_rows.square().sum(0)
        residual[block[accepted]] = 0
        pivots += block[accepted].tolist()
    upper = factor[: len(pivots), pivots]
    identity = torch.eye(len(pivots), dtype=centres.dtype, device=centres.device)
    whitening = torch.linalg.solve_triangular(upper, identity, upper=True)
    if overflow_distance is not None:
        whitening = torch.block_diag(whitening, identity[:1, :1])
    return Basis(centres[pivots], sigma, whitening, overflow_distance)


def _factorise_block(matrix: np.ndarray, min_pivots: np.ndarray, max_rank: int) -> tuple[list[int], np.ndarray]:
    """Return the accepted pivots and their Cholesky factor. Pivots that do not exceed `min_pivots` are skipped."""
    columns = np.zeros_like(matrix)
    accepted: list[int] = []
    for index in range(len(matrix)):
        rank = len(accepted)
        column = matrix[index] - columns[index, :rank] @ columns[:, :rank].T
        if column[index] > min_pivots[index] and rank < max_rank:
            columns[:, rank] = column / np.sqrt(column[index])
            accepted.append(index)
    return accepted, np.tril(columns[accepted, : len(accepted)])
