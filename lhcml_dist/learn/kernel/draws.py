"""Random samples of rows for null toys, drawn on the device.

The generator is counter-based and uses integer arithmetic only, so a toy depends on the seed and its index only: not
on the device, nor on the other toys of its block.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import pdtr
from torch import Tensor

from lhcml_dist.memory_budget import scale_to_budget

_FEISTEL_ROUNDS = 8
_WORKING_SET = {"cpu": 1 << 17, "cuda": 1 << 25}
_WEIGHT_RESOLUTION = 1 << 30
_SIZE_STREAM, _OFFSET_STREAM, _PERMUTATION_STREAM = range(3)
# The constants of SplitMix64, as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - (1 << 64)
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - (1 << 64), 0x94D049BB133111EB - (1 << 64))


@dataclass(frozen=True)
class RowSamples:
    """Samples of row indices, padded to one length."""

    indices: Tensor
    """Shape (samples, positions). Positions beyond a sample's size hold arbitrary valid indices."""
    sizes: Tensor

    @classmethod
    def from_arrays(cls, samples: Sequence[np.ndarray], device: torch.device | str = "cpu") -> Self:
        indices = np.zeros((len(samples), max(1, *map(len, samples))), np.int64)
        for row, sample in zip(indices, samples, strict=True):
            row[: len(sample)] = sample
        return cls(torch.as_tensor(indices, device=device), torch.tensor(list(map(len, samples)), device=device))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, samples: slice) -> Self:
        return type(self)(self.indices[samples], self.sizes[samples])

    def get_mask(self) -> Tensor:
        """Return a mask with the shape of `indices` that is False for padding."""
        return torch.arange(self.indices.shape[1], device=self.sizes.device) < self.sizes[:, None]

    def to_arrays(self) -> list[np.ndarray]:
        return [row[:size] for row, size in zip(self.indices.cpu().numpy(), self.sizes.tolist(), strict=True)]


def draw_toys(
    seed: int, toy_indices: range, pool: range, size: float, *, poisson: bool, weights: Tensor | None, device: str
) -> RowSamples:
    """Sample rows of `pool` without replacement, once for each of `toy_indices`.

    Parameters
    ----------
    size
        The number of rows in a toy or, if `poisson`, its mean. A toy has at most `len(pool) - 1` rows.
    weights
        For each row of `pool`, a number to which its probability is proportional. None gives equal probabilities.
    """
    root_key = torch.tensor(np.random.SeedSequence([seed, 2]).generate_state(1, np.uint64).view(np.int64))
    toy_keys = hash_counters(root_key, torch.arange(toy_indices.start, toy_indices.stop))
    size_keys, offset_keys, permutation_keys = (
        hash_counters(toy_keys, stream) for stream in (_SIZE_STREAM, _OFFSET_STREAM, _PERMUTATION_STREAM)
    )
    sizes = _draw_poisson(size_keys, size) if poisson else torch.full((len(toy_indices),), int(size))
    sizes = sizes.clamp(max=len(pool) - 1)
    length = max(1, int(sizes.max()))
    permuted_count = length if weights is None else len(pool)
    step = max(1, scale_to_budget(_WORKING_SET[device]) // (permuted_count + _FEISTEL_ROUNDS * math.isqrt(len(pool))))
    sizes, offset_keys, permutation_keys = (tensor.to(device) for tensor in (sizes, offset_keys, permutation_keys))
    chunks = []
    for start in range(0, len(toy_indices), step):
        chunk = slice(start, start + step)
        rows = permute_prefix(permutation_keys[chunk], len(pool), permuted_count)
        if weights is not None:
            rows = _sample_systematically(rows, weights, offset_keys[chunk], sizes[chunk], length)
        chunks.append(rows + pool.start)
    return RowSamples(torch.cat(chunks), sizes)


def hash_counters(keys: Tensor, counters: Tensor | int) -> Tensor:
    """Return output `counters` of the SplitMix64 generator seeded with `keys`, as non-negative 63-bit integers."""
    state = keys + (torch.as_tensor(counters) + 1) * _INCREMENT
    for shift, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
        state = state.bitwise_xor_(_shift_right(state, shift)).mul_(multiplier)
    return _shift_right(state.bitwise_xor_(_shift_right(state, 31)), 1)


def permute_prefix(keys: Tensor, size: int, count: int) -> Tensor:
    """Return the first `count` values of a random permutation of `range(size)` for each key, in O(`count`) time.

    A Feistel network with random round tables permutes the smallest square that holds `size`. Values beyond `size`
    are then removed; there are at most `side**2 - size` of them.
    """
    side = math.isqrt(size - 1) + 1
    counters = torch.arange(_FEISTEL_ROUNDS * side, device=keys.device).view(_FEISTEL_ROUNDS, 1, side)
    tables = ((hash_counters(keys[:, None], counters) >> 32) * side >> 31).int()
    positions = torch.arange(count + side**2 - size, device=keys.device, dtype=torch.int32).expand(len(keys), -1)
    left, right = positions // side, positions % side
    for table in tables:
        difference = left - table.gather(1, right.long())
        left, right = right, difference.add_((difference >> 31) & side)  # modulo side
    values = left.long() * side + right
    if side**2 == size:
        return values
    is_valid = values < size
    targets = (is_valid.cumsum(1) * is_valid).clamp_(
        max=count + 1
    )  # columns 0 and count + 1 receive the discarded values
    return values.new_empty(len(keys), count + 2).scatter_(1, targets, values)[:, 1:-1]


def _shift_right(values: Tensor, bits: int) -> Tensor:
    """Apply a logical right shift. The operator >> of torch is an arithmetic shift."""
    return (values >> bits).bitwise_and_((1 << (64 - bits)) - 1)


def _draw_poisson(keys: Tensor, mean: float) -> Tensor:
    half_range = 10 * math.sqrt(mean) + 20
    counts = np.arange(max(0, int(mean - half_range)), int(mean + half_range))
    return torch.as_tensor(counts[np.searchsorted(pdtr(counts[:-1], mean), keys.numpy() / 2.0**63)])


def _sample_systematically(order: Tensor, weights: Tensor, keys: Tensor, sizes: Tensor, length: int) -> Tensor:
    """Select rows at evenly spaced points of the cumulative weight, with a random offset, along each row of `order`."""
    cumulative = (weights / weights.max() * _WEIGHT_RESOLUTION).long()[order].cumsum(1)
    spacing = cumulative[:, -1:] // sizes[:, None].clamp(min=1)
    points = keys[:, None] % spacing + spacing * torch.arange(length, device=order.device)
    return order.gather(1, torch.searchsorted(cumulative, points, right=True).clamp_(max=order.shape[1] - 1))
