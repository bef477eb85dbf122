"""A group of samples that are fitted together, as linear maps between coefficients and events."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class SampleGroup:
    matrix: Tensor
    """Shape (samples, events, features), or (events, features) if the samples share their events."""
    mask: Tensor
    """Shape (samples, events): 1 where the event belongs to the sample, and otherwise 0."""
    reference_scale: Tensor
    """For each sample, the factor on the reference's weights."""
    removal_scale: Tensor
    """`reference_scale` if the sample's events are reference rows, which its fit must subtract, and otherwise 0."""
    whitening: Tensor | None = None
    """Set if `matrix` holds unwhitened kernels. Whitening a few vectors is far cheaper than whitening every event."""

    def evaluate_function(self, beta: Tensor) -> Tensor:
        """Return f on each sample's events, and 0 on masked events."""
        beta = beta if self.whitening is None else beta @ self.whitening.T
        return _multiply_batched(beta, self.matrix.mT).mul_(self.mask)

    def sum_features(self, weights: Tensor) -> Tensor:
        """Return each sample's weighted sum of features. `weights` must be 0 on masked events."""
        sums = _multiply_batched(weights, self.matrix)
        return sums if self.whitening is None else sums @ self.whitening


def _multiply_batched(vectors: Tensor, matrix: Tensor) -> Tensor:
    return vectors @ matrix if matrix.ndim == 2 else torch.bmm(vectors.unsqueeze(1), matrix).squeeze(1)
