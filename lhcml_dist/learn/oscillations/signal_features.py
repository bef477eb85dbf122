"""Batched feature extraction from envelopes, on a CPU or a GPU."""

from collections.abc import Iterable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, pad

from lhcml_dist.learn.oscillations import envelope
from lhcml_dist.learn.oscillations.feature_names import (
    ENVELOPE_POINTS,
    FEATURES,
    PEAK_SCALES,
    WAVELET_POSITIONS,
    WAVELET_WIDTHS,
)
from lhcml_dist.memory_budget import scale_to_budget

_BATCH_ELEMENTS = {"cpu": 1 << 17, "cuda": 1 << 26}
_WAVELET_SUPPORT = 8 * max(WAVELET_WIDTHS) + WAVELET_POSITIONS + 2
_MIN_SPIKE_RATIO = 2.5
_MIN_WINDOW_COUNT = 16
_MAX_ENVELOPE_ELEMENTS = 1 << 28
_DROPPED_MANTISSA_BITS = 14


def compute_buffer_features(
    tiles: Iterable[tuple[int, int, np.ndarray]], shape: tuple[int, ...], window: int, device: str = "cpu"
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the filled slots, their features and their downsampled envelopes, for a buffer of shape (turn, slot).

    Raises
    ------
    ValueError
        If the buffer is too short or too large for `window`.
    """
    turn_count, slot_count = shape
    if turn_count < _MIN_WINDOW_COUNT * window:
        raise ValueError(f"it has {turn_count} turns, and window={window} needs {_MIN_WINDOW_COUNT * window}")
    if turn_count // window * slot_count > _MAX_ENVELOPE_ELEMENTS:
        raise ValueError(f"its envelope would have more than {_MAX_ENVELOPE_ELEMENTS} points; raise window")
    buffer_envelopes = envelope.compute_envelopes(tiles, turn_count, slot_count, window)
    features, downsampled = compute_features(buffer_envelopes, window, device)
    # An envelope is accurate to a few per cent. Rounding it to 0.1% halves its compressed size.
    bits = downsampled.view(np.uint32)
    bits[:] = (bits + 2 ** (_DROPPED_MANTISSA_BITS - 1)) >> _DROPPED_MANTISSA_BITS << _DROPPED_MANTISSA_BITS
    return buffer_envelopes.slots.astype(np.int16), features, downsampled


def compute_features(
    envelopes: np.ndarray | envelope.Envelopes, window: int, device: str = "cpu"
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the features of each envelope.

    Parameters
    ----------
    envelopes : array or Envelopes of shape (series, point)
        Single precision. NaN marks a window in which the slot is empty.
    window : int
        Turns per envelope point.
    device : {"cpu", "cuda"}

    Returns
    -------
    features : array of shape (series, len(FEATURES))
    downsampled : array of shape (series, ENVELOPE_POINTS)
        The envelopes with spikes removed.
    """
    series_count, point_count = envelopes.shape
    features = np.empty((series_count, len(FEATURES)), np.float32)
    downsampled = np.empty((series_count, ENVELOPE_POINTS), np.float32)
    batch_size = max(1, scale_to_budget(_BATCH_ELEMENTS[device]) // point_count)
    for start in range(0, series_count, batch_size):
        rows = slice(start, start + batch_size)
        results = _compute_batch(torch.as_tensor(envelopes[rows], device=device), window)
        features[rows], downsampled[rows] = (result.cpu().numpy() for result in results)
    return features, downsampled


@torch.inference_mode()
def _compute_batch(x: Tensor, window: int) -> tuple[Tensor, Tensor]:
    presence_mask, imputed = None, x
    if x.sum().isnan():
        presence_mask = x.isnan().logical_not_().float()
        # The paper's features are undefined for missing values, so those are replaced by the mean.
        imputed = torch.where(x.isnan(), x.nanmean(1, keepdim=True), x).nan_to_num_()
        x = x.nan_to_num()
    level_features, downsampled = _compute_level_features(x, presence_mask, window)
    return torch.cat([_compute_paper_features(imputed), level_features], 1), downsampled


def _compute_paper_features(x: Tensor) -> Tensor:
    """Follow tsfresh before 0.22, whose fourth spectral moment subtracts 3 c rather than 3 c^4."""
    point_count = x.shape[1]
    mean = x.mean(1, keepdim=True)
    centred = x - mean
    deviation = torch.linalg.vector_norm(centred, dim=1, keepdim=True) / point_count**0.5
    complexity = torch.linalg.vector_norm(x.diff(dim=1), dim=1, keepdim=True)
    squares = torch.view_as_real(torch.fft.rfft(centred)).square_()
    spectrum = (squares[..., 0] + squares[..., 1]).sqrt_()
    spectrum[:, :1] = mean * point_count
    frequency_powers, wavelets = _build_linear_maps(point_count, x.device)
    sums = (frequency_powers @ spectrum.T).T.double()
    centroid, moment_2, moment_3, moment_4 = (sums[:, 1:] / sums[:, :1]).split(1, dim=1)
    variance = moment_2 - centroid**2
    valid_variance = torch.where(variance < 0.5, torch.nan, variance)
    skew = (moment_3 - 3 * centroid * variance - centroid**3) / valid_variance**1.5
    kurtosis = (moment_4 - 4 * centroid * moment_3 + 6 * moment_2 * centroid**2 - 3 * centroid) / valid_variance**2
    columns = [x.amax(1, keepdim=True), mean, x.amin(1, keepdim=True), deviation]
    columns += [torch.where(deviation > 0, complexity / deviation, 0), complexity, spectrum[:, 1:5]]
    columns += [centroid, variance, skew, kurtosis, x[:, : len(wavelets)].double() @ wavelets]
    return torch.cat([column.float() for column in columns], 1)


@cache
def _build_linear_maps(point_count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return powers 0 to 4 of the frequency index, and the matrix from leading points to wavelet coefficients."""
    import pywt

    responses = pywt.cwt(np.eye(min(point_count, _WAVELET_SUPPORT)), WAVELET_WIDTHS, "mexh")[0]
    wavelets = np.hstack(list(responses[:, :, :WAVELET_POSITIONS]))
    # The divisor prevents overflow, and cancels in the moments.
    powers = np.arange(point_count // 2 + 1.0) ** np.arange(5)[:, None] / point_count**2
    return torch.tensor(powers, device=device).float(), torch.tensor(wavelets, device=device)


def _compute_level_features(x: Tensor, presence_mask: Tensor | None, window: int) -> tuple[Tensor, Tensor]:
    """Return the features from `floor` to `presence`, and the downsampled envelopes."""
    x = _remove_spikes(x)
    weights = torch.ones_like(x[:1]) if presence_mask is None else presence_mask
    step_weights = weights[:, 1:] * weights[:, :-1]
    steps = x.diff(dim=1).abs_()
    if presence_mask is not None:
        steps *= step_weights
    presence = weights.mean(1, keepdim=True)
    level = x.mean(1, keepdim=True) / presence
    roughness = steps.sum(1, keepdim=True) / step_weights.sum(1, keepdim=True) / level
    downsampled = _average_blocks(x, ENVELOPE_POINTS) / _average_blocks(weights, ENVELOPE_POINTS)
    peaks, floor, turn_count = [], level, x.shape[1] * window
    for block_turns in PEAK_SCALES:
        block_count = max(1, turn_count // block_turns)
        if block_count < x.shape[1]:
            x, weights = _average_blocks(x, block_count), _average_blocks(weights, block_count)
        means = torch.where(weights >= 0.75, x / weights, level)
        peaks.append(means.amax(1, keepdim=True))
        if block_turns == PEAK_SCALES[1]:
            floor = means.amin(1, keepdim=True)
    return torch.cat([floor, *peaks, level, roughness, presence.expand_as(level)], 1), downsampled


def _remove_spikes(x: Tensor) -> Tensor:
    """Replace spikes of one or two windows, as from an orbit step, by the morphological opening of width 3."""
    eroded = pad(torch.minimum(torch.minimum(x[:, :-2], x[:, 2:]), x[:, 1:-1]), (2, 2))
    opened = torch.maximum(torch.maximum(eroded[:, :-2], eroded[:, 2:]), eroded[:, 1:-1])
    keep_mask = (opened * _MIN_SPIKE_RATIO).sub_(x).sign_().clamp_(min=0)
    return opened.lerp_(x, keep_mask)


def _average_blocks(x: Tensor, block_count: int) -> Tensor:
    if x.shape[1] % block_count == 0:
        return x.view(len(x), block_count, -1) @ x.new_full((x.shape[1] // block_count,), block_count / x.shape[1])
    return adaptive_avg_pool1d(x.unsqueeze(1), block_count).squeeze(1)
