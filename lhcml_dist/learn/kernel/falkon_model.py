"""The fits of `KernelModel` through the Falkon library, with the options that the papers' code uses."""

import contextlib
import io
import math

import numpy as np
import torch
from torch import Tensor

from lhcml_dist.learn.kernel.draws import RowSamples

_CONVERGED_STEPS = 8


class FalkonModel:
    """Implements `fit` and `compute_statistics` of `KernelModel`, without event weights."""

    def __init__(self, centres: Tensor, sigma: float, events: Tensor, reference_size: int) -> None:
        self._on_cpu = events.device.type == "cpu"
        self._centres, self._sigma, self._events = centres.cpu().contiguous(), sigma, events.cpu()
        self._reference_size = reference_size

    def compute_statistics(
        self, samples: RowSamples, ridge: float, expected: float | None = None, *, converged: bool = False
    ) -> np.ndarray:
        return np.array([self.fit(sample, ridge, expected, converged=converged)[0] for sample in samples.to_arrays()])

    def fit(
        self, batch: Tensor | np.ndarray, ridge: float, expected: float | None = None, *, converged: bool = False
    ) -> tuple[float, Tensor]:
        import falkon

        reference = self._events[: self._reference_size]
        if isinstance(batch, np.ndarray):
            reference = reference[np.setdiff1d(np.arange(len(reference)), batch)]
            batch = self._events[batch]
        events = torch.cat([reference, batch.cpu()])
        labels = (torch.arange(len(events)) >= len(reference)).to(events.dtype).unsqueeze(1)
        reference_scale = (expected or len(batch)) / len(reference)
        step_count = _CONVERGED_STEPS if converged else 1
        kernel = falkon.kernels.GaussianKernel(self._sigma)
        # The centres' labels affect only the preconditioner. They have the class balance of the events.
        centre_labels = labels[np.linspace(0, len(events) - 1, len(self._centres)).astype(int)]
        model = falkon.LogisticFalkon(
            kernel=kernel,
            penalty_list=[ridge / len(events)] * step_count,
            iter_list=[1_000_000] * step_count,
            loss=falkon.gsc_losses.WeightedCrossEntropyLoss(kernel, neg_weight=reference_scale),
            M=len(self._centres),
            center_selection=falkon.center_selection.FixedSelector(self._centres, centre_labels),
            options=falkon.FalkonOptions(use_cpu=self._on_cpu, keops_active="no", cg_tolerance=math.sqrt(1e-7)),
        )
        with contextlib.redirect_stdout(io.StringIO()):
            model.fit(events, labels)
        f = model.predict(events)[:, 0]
        half_t = f[len(reference) :].sum() - reference_scale * f[: len(reference)].expm1().sum()
        return 2 * float(half_t), model.alpha_
