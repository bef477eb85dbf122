"""Fits of one reference against many samples, at one kernel width.

With features phi, f = phi . beta and n events in total, the fit minimises

    sum_reference w log(1 + e^f) + sum_sample log(1 + e^-f) + (n penalty / 2) |beta|^2

and the statistic is t = 2 [sum_sample f - sum_reference w (e^f - 1)]. The features are rotated so that the
reference's Gram matrix is diagonal. The first Newton step, which is the published fit, then reads only the
sample's events, and one pass over the reference serves a whole block of samples.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from lhcml_dist.learn.kernel.basis import Basis
from lhcml_dist.learn.kernel.conjugate_gradients import solve_systems
from lhcml_dist.learn.kernel.draws import RowSamples
from lhcml_dist.learn.kernel.sample_group import SampleGroup
from lhcml_dist.memory_budget import scale_to_budget

_FIRST_STEP_TOLERANCE, _NEWTON_STEP_TOLERANCE = 1e-5, 1e-2
_MIN_NEWTON_DECREMENT = 1e-8
_MAX_NEWTON_STEPS = 100
# Elements in one working array: sized for a CPU's cache, or to saturate a GPU.
_WORKING_SET = {"cpu": 1 << 20, "cuda": 1 << 27}
_CONVERGED_WORKING_SET = 1 << 24
_MIN_MASKED_FRACTION, _MIN_MASKED_SAMPLES = 0.25, 50
MIN_SINGLE_PRECISION_RIDGE = 1e-4
"""The smallest ridge at which the fit is conditioned well enough for float32 features."""


class KernelModel:
    """A Nystrom logistic model with the reference's Gram matrix precomputed.

    Parameters
    ----------
    basis
        The kernel features.
    events
        Shape (events, columns). The first `reference_size` rows are the reference; further rows only supply toys.
    weights
        Weights of `events`, or None for equal weights.
    cache_features
        Whether to cache the features of `events`. If False they are recomputed in chunks, in constant memory.
    feature_dtype
        The type of cached features, which is also the precision of one-step fits of toys.
    """

    def __init__(
        self,
        basis: Basis,
        events: Tensor,
        reference_size: int,
        weights: Tensor | None,
        *,
        cache_features: bool,
        feature_dtype: torch.dtype = torch.float64,
    ) -> None:
        self._events, self._reference_size = events, reference_size
        self._weights = events.new_ones(reference_size) if weights is None else weights[:reference_size]
        self._weight_sum = float(self._weights.sum())
        self._working_set = scale_to_budget(_WORKING_SET[events.device.type])
        cache = events.new_empty(len(events), basis.rank, dtype=feature_dtype) if cache_features else None
        gram, feature_sum = events.new_zeros(basis.rank, basis.rank), events.new_zeros(basis.rank)
        for rows in self._iterate_chunks(0, reference_size, basis.rank):
            features = basis.compute_features(events[rows])
            weighted_features = features if weights is None else features * weights[rows, None]
            gram.addmm_(weighted_features.T, features)
            feature_sum += weighted_features.sum(0)
            if cache is not None:
                cache[rows] = features
        eigenvalues, rotation = torch.linalg.eigh(gram)
        self._eigenvalues, self._feature_sum = eigenvalues.clamp(min=0), feature_sum @ rotation
        self.basis = replace(basis, whitening=basis.whitening @ rotation)
        if cache is not None:
            for rows in self._iterate_chunks(0, reference_size, basis.rank):
                cache[rows] = cache[rows].double() @ rotation
            for rows in self._iterate_chunks(reference_size, len(events), basis.rank):
                cache[rows] = self.basis.compute_features(events[rows])
        self._cached_features = cache
        self.cached_bytes = 0 if cache is None else cache.nbytes

    def compute_statistics(
        self, samples: RowSamples, ridge: float, expected: float | None = None, *, converged: bool = False
    ) -> np.ndarray:
        """Return t for each sample of rows of `events`. Reference rows are removed from it for their sample's fit.

        `ridge` is the number of events in the fit times the penalty. Without `expected`, only shapes are compared.
        """
        cache, sample_length = self._cached_features, samples.indices.shape[1]
        working_set = self._working_set
        if converged:
            working_set = max(working_set, scale_to_budget(_CONVERGED_WORKING_SET))
        # A sample that is a large fraction of the events is faster to mask than to copy: matrix products replace
        # matrix-vector products.
        has_spare_rows = len(self._events) > self._reference_size
        use_mask = cache is not None and not has_spare_rows and sample_length > _MIN_MASKED_FRACTION * len(self._events)
        shape = (len(self._events),) if use_mask else (sample_length, self.basis.rank)
        group_size = min(len(samples), max(working_set // math.prod(shape), _MIN_MASKED_SAMPLES if use_mask else 1))
        buffer = (self._events if cache is None or converged else cache).new_empty(group_size, *shape)
        groups = (
            self._gather_group(samples[start : start + group_size], expected, buffer)
            for start in range(0, len(samples), group_size)
        )
        return self._fit_groups(groups, ridge, converged)[0]

    def fit(
        self, batch: Tensor | np.ndarray, ridge: float, expected: float | None = None, *, converged: bool = False
    ) -> tuple[float, Tensor]:
        """Return t and the coefficients. `batch` is a tensor of new events, or an array of row indices of `events`."""
        if isinstance(batch, np.ndarray):
            rows = RowSamples.from_arrays([batch], self._events.device)
            group = self._gather_group(rows, expected, self._events.new_empty(*rows.indices.shape, self.basis.rank))
        else:
            scale = batch.new_full((1, 1), (expected or len(batch)) / self._weight_sum)
            kernels, mask = self.basis.compute_kernels(batch)[None], batch.new_ones(1, len(batch))
            group = SampleGroup(kernels, mask, scale, torch.zeros_like(scale), self.basis.whitening)
        t, beta = self._fit_groups([group], ridge, converged)
        return float(t[0]), beta[0]

    def compute_log_ratio(self, beta: Tensor) -> Tensor:
        """Return f, the log of the density ratio, on each reference event."""
        return torch.cat([f[0] for _, _, f in self._iterate_reference(beta.unsqueeze(0))])

    def _iterate_chunks(self, start: int, stop: int, column_count: int) -> Iterator[slice]:
        step = max(1024, self._working_set // (2 * column_count))
        return (slice(offset, min(offset + step, stop)) for offset in range(start, stop, step))

    def _iterate_reference(self, beta: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each chunk's weights, features (unwhitened kernels if not cached), and f for each row of `beta`."""
        cache = self._cached_features
        if cache is None:
            beta = beta @ self.basis.whitening.T
        column_count = max(beta.shape) if cache is None else len(beta)
        for rows in self._iterate_chunks(0, self._reference_size, column_count):
            matrix = self.basis.compute_kernels(self._events[rows]) if cache is None else cache[rows]
            matrix = matrix.to(beta.dtype)
            yield self._weights[rows].to(beta.dtype), matrix, beta @ matrix.T

    def _whiten_sums(self, sums: Tensor) -> Tensor:
        """Convert sums over the matrices of `_iterate_reference` to sums of features."""
        return sums @ self.basis.whitening if self._cached_features is None else sums

    def _gather_group(self, samples: RowSamples, expected: float | None, buffer: Tensor) -> SampleGroup:
        """Fill `buffer` with features or kernels if it has three axes, and with a mask if it has two."""
        cache, buffer, mask = self._cached_features, buffer[: len(samples)], samples.get_mask().to(buffer.dtype)
        sizes = mask.sum(1, keepdim=True)
        is_in_reference = samples.indices[:, :1] < self._reference_size
        reference_scale = (expected or sizes) / (self._weight_sum - is_in_reference * sizes)
        scales = reference_scale, is_in_reference * reference_scale
        if cache is None:
            for kernels, rows in zip(buffer, samples.indices, strict=True):
                kernels[:] = self.basis.compute_kernels(self._events[rows])
            return SampleGroup(buffer, mask, *scales, self.basis.whitening)
        if buffer.ndim == 2:
            return SampleGroup(cache.to(buffer.dtype), buffer.zero_().scatter_add_(1, samples.indices, mask), *scales)
        if buffer.dtype == cache.dtype:
            torch.index_select(cache, 0, samples.indices.flatten(), out=buffer.flatten(0, 1))
        else:
            buffer[:] = cache[samples.indices]
        return SampleGroup(buffer, mask, *scales)

    def _fit_groups(self, groups: Iterable[SampleGroup], ridge: float, converged: bool) -> tuple[np.ndarray, Tensor]:
        """Return t and the coefficients of every sample."""
        fits = []
        for group in groups:
            beta = self._solve_first_step(group, ridge)
            if converged:
                beta = self._minimise_loss(group, ridge, beta)
            f = group.evaluate_function(beta)
            fits.append((beta, group.reference_scale[:, 0], (f + group.removal_scale * f.expm1()).sum(1)))
        beta, reference_scale, half_t = (torch.cat(column) for column in zip(*fits, strict=True))
        half_t, cache = half_t.double(), self._cached_features
        for weights, _, f in self._iterate_reference(beta if cache is None or converged else beta.to(cache.dtype)):
            half_t -= reference_scale * (f.expm1_() @ weights)
        return 2 * half_t.cpu().numpy(), beta

    def _compute_preconditioner(self, group: SampleGroup, ridge: float) -> Tensor:
        """Return four times the Hessian at f = 0 of a sample with exactly the reference's distribution."""
        return 2 * group.reference_scale * self._eigenvalues.to(group.reference_scale.dtype) + 4 * ridge

    def _solve_first_step(self, group: SampleGroup, ridge: float) -> Tensor:
        scale = group.reference_scale
        diagonal = scale * self._eigenvalues.to(scale.dtype) + 4 * ridge
        sample_scale = 1 - group.removal_scale
        reference_sum = scale * self._feature_sum.to(scale.dtype)
        target = 2 * ((1 + group.removal_scale) * group.sum_features(group.mask) - reference_sum)

        def apply_hessian(v: Tensor) -> Tensor:
            return group.sum_features(group.evaluate_function(v)).mul_(sample_scale).addcmul_(diagonal, v)

        return solve_systems(apply_hessian, target, self._compute_preconditioner(group, ridge), _FIRST_STEP_TOLERANCE)

    def _compute_loss(self, group: SampleGroup, ridge: float, beta: Tensor) -> Tensor:
        f = group.evaluate_function(beta)
        loss = (softplus(-f) - group.removal_scale * softplus(f)).sum(1) + ridge / 2 * beta.square().sum(1)
        for weights, _, f in self._iterate_reference(beta):
            loss += group.reference_scale[:, 0] * (softplus(f) @ weights)
        return loss.unsqueeze(1)

    def _minimise_loss(self, group: SampleGroup, ridge: float, beta: Tensor) -> Tensor:
        """Run Newton's method from `beta`, with a backtracking line search."""
        loss = self._compute_loss(group, ridge, beta)
        for _ in range(_MAX_NEWTON_STEPS):
            step, decrement = self._solve_newton_step(group, ridge, beta)
            step *= decrement > _MIN_NEWTON_DECREMENT
            if not step.any():
                return beta
            max_loss = loss + 1e-10 * loss.abs()
            while ((loss := self._compute_loss(group, ridge, beta - step)) > max_loss).any():
                step = torch.where(loss > max_loss, step / 2, step)
            beta = beta - step
        raise ArithmeticError("Newton's method did not converge; the penalty is too small for these events")

    def _solve_newton_step(self, group: SampleGroup, ridge: float, beta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Newton step and the Newton decrement."""
        p = group.evaluate_function(beta).sigmoid()
        sample_curvature = (1 - group.removal_scale) * p * (1 - p)
        gradient = group.sum_features(((1 - group.removal_scale) * p - 1) * group.mask) + ridge * beta
        reference_gradient, reference_curvatures = torch.zeros_like(beta), []
        for weights, matrix, f in self._iterate_reference(beta):
            p = f.sigmoid_()
            reference_gradient.addmm_(p * weights, matrix)
            reference_curvatures.append(p * (1 - p) * weights)
        gradient += group.reference_scale * self._whiten_sums(reference_gradient)

        def apply_hessian(v: Tensor) -> Tensor:
            reference_term = torch.zeros_like(v)
            for (_, matrix, f), curvature in zip(self._iterate_reference(v), reference_curvatures, strict=True):
                reference_term.addmm_(f.mul_(curvature), matrix)
            sample_term = group.sum_features(sample_curvature * group.evaluate_function(v))
            return sample_term + group.reference_scale * self._whiten_sums(reference_term) + ridge * v

        preconditioner = self._compute_preconditioner(group, ridge)
        step = solve_systems(apply_hessian, gradient, preconditioner, _NEWTON_STEP_TOLERANCE)
        return step, (step * gradient).sum(1, keepdim=True)
