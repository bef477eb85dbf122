"""A worker's state: one scaled reference, with a kernel model for each width."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lhcml_dist.learn.kernel.attribution import Attribution
from lhcml_dist.learn.kernel.basis import build_basis
from lhcml_dist.learn.kernel.draws import draw_toys
from lhcml_dist.learn.kernel.falkon_model import FalkonModel
from lhcml_dist.learn.kernel.model import MIN_SINGLE_PRECISION_RIDGE, KernelModel
from lhcml_dist.learn.kernel.scaling import ColumnScaler, compute_distance_quantile
from lhcml_dist.memory_budget import scale_to_budget
from lhcml_dist.studies.nplm.design import SIGMA_FACTORS, ModelConfig, ReferenceSplit
from lhcml_dist.studies.nplm.histograms import compute_histograms

_MAX_DISTANCE_ROWS = 1000
_MAX_ATTRIBUTION_ROWS = 1 << 16
_MIN_REWEIGHTED_ROWS, _REWEIGHTED_BATCH_MULTIPLE, _REWEIGHTING_CACHE_BYTES = 1 << 16, 8, 1 << 28
# In units of the smallest sigma. Kernels vanish far below it, and larger squares would absorb all other terms.
_MAX_COORDINATE = 1e6


class ReferenceModel:
    """Fits toys and batches against one reference.

    Parameters
    ----------
    events, weights
        The first `split.total_rows` rows of the shuffled reference.
    centres
        Unscaled Nystrom centres, or None to take them from `events`.
    pooled_batch
        For a permutation null, the batch. The methods then take None for their `batch`.
    cache_bytes
        Memory for cached features, over all widths.
    """

    def __init__(
        self,
        config: ModelConfig,
        split: ReferenceSplit,
        events: np.ndarray,
        weights: np.ndarray | None = None,
        centres: np.ndarray | None = None,
        pooled_batch: np.ndarray | None = None,
        *,
        device: str,
        cache_bytes: int,
    ) -> None:
        self._config, self._device, self._free_cache_bytes = config, device, scale_to_budget(cache_bytes)
        self._weights, self._pooled_batch, self._null = weights, pooled_batch, split.null
        self._fit_rows, max_centre_count = split.fit_rows, split.max_centre_count
        self._reference_rows: slice | np.ndarray = slice(split.fit_rows)
        if pooled_batch is not None:
            # The p-value is exact only if scaling, widths and centres do not depend on which rows are the batch's.
            order = np.random.default_rng([config.seed, 1]).permutation(len(events) + len(pooled_batch))
            self._batch_rows, self._reference_rows = np.flatnonzero(order >= len(events)), order < len(events)
            events = np.vstack([events, pooled_batch])[order]
            self._fit_rows = max_centre_count = len(events)
        self._unscaled_events = events
        is_robust = not (config.sigmas or config.use_paper_method)
        self._scaler = ColumnScaler(events[: self._fit_rows], standardise=config.standardise, robust=is_robust)
        self.sigmas = config.sigmas or self._choose_sigmas(events[: min(self._fit_rows, _MAX_DISTANCE_ROWS)])
        self._events = self._scale_events(events)
        centre_rows = min(config.candidate_count, max_centre_count) if centres is None else 0
        self._centres = self._events[:centre_rows] if centres is None else self._scale_events(centres)
        # A batch's events are never centres, so neither are a toy's, unless the batch is pooled.
        first_toy_row = {"spare": self._fit_rows, "removed": centre_rows, "permutation": 0}[split.null]
        self._toy_pool = range(first_toy_row, len(events))
        self._models: dict[int, KernelModel] = {}

    def fit_toys(self, toy_size: float, start: int, count: int) -> dict[str, np.ndarray]:
        """Return `t`, with shape (toys, widths), and `sigma`. A toy depends only on the seed and its index."""
        ridge, config, pool = self._compute_ridge(toy_size), self._config, self._toy_pool
        samples = draw_toys(
            config.seed,
            range(start, start + count),
            pool,
            toy_size,
            poisson=bool(config.expected),
            weights=None if self._weights is None else self._events.new_tensor(self._weights[pool.start :]),
            device=self._device,
        )
        t = [
            self._get_solver(index).compute_statistics(samples, ridge, config.expected, converged=config.converged)
            for index in range(len(self.sigmas))
        ]
        return {"t": np.column_stack(t), "sigma": np.array(self.sigmas)}

    def fit_batch(self, batch: np.ndarray | None) -> dict[str, np.ndarray]:
        """Return `t` and `sigma` for each width, and `score` and `ks` for each feature."""
        batch, sample = self._prepare_batch(batch)
        ridge, config = self._compute_ridge(len(batch)), self._config
        t = [
            self._get_solver(index).fit(sample, ridge, config.expected, converged=config.converged)[0]
            for index in range(len(self.sigmas))
        ]
        return {"t": np.array(t), "sigma": np.array(self.sigmas), **self._attribution.score_features(batch)}

    def reweight_reference(self, batch: np.ndarray | None, sigma_index: int) -> dict[str, np.ndarray]:
        """Return histograms of the reference, the batch, and the reference times the converged fit's density ratio."""
        batch, sample = self._prepare_batch(batch)
        expected, max_rows = self._config.expected, max(_MIN_REWEIGHTED_ROWS, _REWEIGHTED_BATCH_MULTIPLE * len(batch))
        rows = self._reference_rows
        if self._pooled_batch is None and self._fit_rows > max_rows:  # a converged fit makes many passes over it
            cache_bytes = max(self._free_cache_bytes, scale_to_budget(_REWEIGHTING_CACHE_BYTES))
            model, rows = self._build_model(sigma_index, max_rows, max_rows, cache_bytes), slice(max_rows)
        else:
            model = self.get_model(sigma_index)
        beta = model.fit(sample, self._compute_ridge(len(batch)), expected, converged=True)[1]
        density_ratio = model.compute_log_ratio(beta).exp().cpu().numpy()[rows]
        weights = np.ones(len(density_ratio)) if self._weights is None else self._weights[rows]
        weights = weights * ((expected or len(batch)) / weights.sum())
        return compute_histograms(self._unscaled_events[rows], weights, weights * density_ratio, batch)

    def get_model(self, sigma_index: int) -> KernelModel:
        """Return the model of one width, which is built on first use."""
        if sigma_index not in self._models:
            model = self._build_model(sigma_index, self._fit_rows, len(self._events), self._free_cache_bytes)
            self._models[sigma_index] = model
            self._free_cache_bytes -= model.cached_bytes
        return self._models[sigma_index]

    def _build_model(self, sigma_index: int, fit_rows: int, total_rows: int, cache_bytes: int) -> KernelModel:
        config, ridge = self._config, self._config.compute_ridge(self._fit_rows)
        basis = build_basis(
            self._centres,
            self.sigmas[sigma_index],
            tolerance=ridge / self._fit_rows / 100,
            max_rank=config.max_rank,
            overflow_distance=config.overflow_distance,
        )
        dtype = torch.float64 if config.converged or ridge < MIN_SINGLE_PRECISION_RIDGE else torch.float32
        return KernelModel(
            basis,
            self._events[:total_rows],
            fit_rows,
            None if self._weights is None else self._events.new_tensor(self._weights[:total_rows]),
            cache_features=total_rows * basis.rank * dtype.itemsize <= cache_bytes,
            feature_dtype=dtype,
        )

    def _get_solver(self, sigma_index: int) -> KernelModel | FalkonModel:
        if self._config.use_falkon:
            return FalkonModel(self._centres, self.sigmas[sigma_index], self._events, self._fit_rows)
        return self.get_model(sigma_index)

    @cached_property
    def _attribution(self) -> Attribution:
        reference = self._unscaled_events[self._reference_rows][:_MAX_ATTRIBUTION_ROWS]
        return Attribution(reference, None if self._weights is None else self._weights[: len(reference)])

    def _prepare_batch(self, batch: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | Tensor]:
        """Return the unscaled events, and the argument for `KernelModel.fit`."""
        if batch is not None:
            return batch, self._scale_events(batch)
        assert self._pooled_batch is not None
        return self._pooled_batch, self._batch_rows

    def _compute_ridge(self, batch_size: float) -> float:
        added_rows = 0 if self._null == "permutation" else self._config.expected or batch_size
        return self._config.compute_ridge(self._fit_rows + added_rows)

    def _scale_events(self, events: np.ndarray) -> Tensor:
        return self._scaler.transform(events, _MAX_COORDINATE * min(self.sigmas), self._device)

    def _choose_sigmas(self, events: np.ndarray) -> tuple[float, ...]:
        scaled_events = self._scaler.transform(events, np.inf, self._device)
        if self._config.use_paper_method:
            return (compute_distance_quantile(scaled_events, 0.9),)
        median_distance = compute_distance_quantile(scaled_events, 0.5)
        return tuple(median_distance * factor for factor in SIGMA_FACTORS)
