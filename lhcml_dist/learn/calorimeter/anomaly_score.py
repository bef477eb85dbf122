"""Per-event losses from the residuals of a reconstruction.

The default loss is in standard deviations of good data. A burst appears in single events and a slow fault in the mean
of many, so each channel is tested at several averaging lengths. A mean counts only to the extent that it holds on both
sides of an event, which keeps the edges of a fault sharp. A channel that drifted in training has few effective samples,
and gets the heavy tails of Student's t.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np

from lhcml_dist.learn.calorimeter.sequences import find_window_starts

TOP_CHANNEL_COUNT = 3
"""Number of contributing channels that are reported per event."""

_AVERAGING_LENGTHS = (4, 16, 64, 256)
_MIN_SAMPLES_PER_LENGTH = 25
_MAX_BURST_LENGTH = 16
_BURST_SIGMAS = 10.0
_CLIP_LIMIT = 8.0
_MISSING_RESIDUAL = 2.0
"""Residual of a missing value: insignificant once, but significant in a mean."""
_MIN_RESIDUAL_SCALE = 0.05
_MEAN_VARIANCE_FACTOR = 4.0
"""Inflates the statistical variance of a channel's training mean."""
_BASELINE_SCATTER = 0.12
"""Assumed variation of a channel's baseline between periods of good data, in units of its residual scale."""
_AUTOCORRELATION_BLOCK_SIZE = 1 << 15
_MIN_LOSS_FOR_SECOND_CHANNEL = 3.0
# A loss that persists for _PERSISTENCE_RADIUS events on both sides propagates to neighbours, for as long as their
# loss stays above _PROPAGATION_RATIO of it. Together, the two steps read _PROPAGATION_RADIUS events on each side.
_PERSISTENCE_RADIUS, _PROPAGATION_RADIUS, _PROPAGATION_RATIO = 8, 64, 0.65


@dataclass(frozen=True)
class ResidualCalibration:
    """Per-channel distribution of the residuals of good data."""

    scale: np.ndarray
    """Root mean square of the residuals."""
    centre: np.ndarray
    """Mean residual, in units of `scale`."""
    lengths: np.ndarray
    """The averaging lengths for which training had enough events."""
    spreads: np.ndarray
    """Standard deviations in units of `scale`: one row for single events, then one for each of `lengths`."""
    degrees_of_freedom: np.ndarray
    """Effective number of independent training samples."""

    @classmethod
    def fit(cls, values: np.ndarray, residuals: np.ndarray, sequence_starts: np.ndarray) -> "ResidualCalibration":
        """Calibrate on good events.

        Parameters
        ----------
        values, residuals : ndarray of shape (event_count, channel_count)
            Standardised values, and their differences from the reconstruction. NaN marks a missing value.
        sequence_starts : ndarray
            Index of the first event of each sequence.

        Returns
        -------
        ResidualCalibration
        """
        event_count, channel_count = residuals.shape
        is_present = np.isfinite(residuals)
        clipped = np.where(is_present, residuals, 0).clip(-_CLIP_LIMIT, _CLIP_LIMIT)
        scale = np.sqrt(np.square(clipped).sum(0, float) / is_present.sum(0).clip(1)).clip(_MIN_RESIDUAL_SCALE)
        normalized = np.where(is_present, residuals / scale, _MISSING_RESIDUAL).astype(np.float32)
        centre = normalized.clip(-_CLIP_LIMIT, _CLIP_LIMIT).mean(0, float)
        normalized -= centre.astype(np.float32)
        variance, degrees_of_freedom = _estimate_variance_and_sample_size(values, sequence_starts)
        baseline_variance = _MEAN_VARIANCE_FACTOR * variance / degrees_of_freedom / scale**2 + _BASELINE_SCATTER**2
        variances, lengths = [_estimate_variance_of_means(normalized, 1)], []
        sums = np.vstack([np.zeros(channel_count), normalized.clip(-_CLIP_LIMIT, _CLIP_LIMIT).cumsum(0, float)])
        for length in _AVERAGING_LENGTHS:
            starts = find_window_starts(sequence_starts, event_count, length)[:: max(1, length // 4)]
            if event_count >= _MIN_SAMPLES_PER_LENGTH * length and len(starts) >= _MIN_SAMPLES_PER_LENGTH:
                lengths.append(length)
                variances.append(_estimate_variance_of_means((sums[starts + length] - sums[starts]) / length, length))
        spreads = np.sqrt(np.array(variances) + baseline_variance)
        return cls(scale, centre, np.array(lengths, np.int64), spreads, degrees_of_freedom)

    @property
    def context_length(self) -> int:
        """Number of residuals on each side of an event that its loss can depend on."""
        return int(max(self.lengths, default=0)) + _PROPAGATION_RADIUS + _MAX_BURST_LENGTH

    def compute_losses(self, residuals: np.ndarray, sequence_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute each event's loss in standard deviations.

        Parameters
        ----------
        residuals : ndarray of shape (event_count, channel_count)
        sequence_starts : ndarray
            Index of the first event of each sequence.

        Returns
        -------
        losses : ndarray of shape (event_count,)
        top_channels : ndarray of shape (event_count, TOP_CHANNEL_COUNT)
            Indices of the channels that contribute most, padded with -1.
        """
        exponent = np.minimum(_BURST_SIGMAS**2 / (self.degrees_of_freedom - 0.5), 60)
        burst_limit = np.sqrt(self.degrees_of_freedom * np.expm1(exponent))
        parameters = np.array([self.scale, self.centre, burst_limit, self.degrees_of_freedom], np.float32)
        return _compute_losses(
            np.ascontiguousarray(residuals), sequence_starts, self.lengths, parameters, self.spreads.astype(np.float32)
        )


def compute_mean_squared_errors(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the loss of `method=paper`, and top channels as from `ResidualCalibration.compute_losses`."""
    squares = np.square(np.nan_to_num(residuals))
    top_channels = np.argsort(-squares, 1)[:, np.minimum(np.arange(TOP_CHANNEL_COUNT), squares.shape[1] - 1)]
    is_large = np.take_along_axis(squares, top_channels, 1) >= squares.max(1, keepdims=True) / 4
    losses = squares.sum(1) / np.isfinite(residuals).sum(1).clip(1)
    return losses.astype(np.float32), np.where(is_large, top_channels, -1).astype(np.int16)


def _estimate_variance_of_means(means: np.ndarray, length: int) -> np.ndarray:
    """Return a variance of at least that of white noise, with which a Gaussian covers 99.9% of `means`."""
    tail_sigma = np.quantile(np.abs(means), 0.999, axis=0) / 3.29
    return np.maximum(np.square(means.clip(-_CLIP_LIMIT, _CLIP_LIMIT)).mean(0), tail_sigma**2).clip(1 / length)


def _estimate_variance_and_sample_size(values: np.ndarray, sequence_starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each channel's variance within sequences, and its effective sample size from the autocorrelation."""
    covariance = np.zeros((_AUTOCORRELATION_BLOCK_SIZE // 2, values.shape[1]))
    for sequence in np.split(values, sequence_starts[1:]):
        for start in range(0, len(sequence), _AUTOCORRELATION_BLOCK_SIZE):
            block = sequence[start : start + _AUTOCORRELATION_BLOCK_SIZE].clip(-_CLIP_LIMIT, _CLIP_LIMIT)
            block = np.nan_to_num(block - np.nansum(block, 0) / np.isfinite(block).sum(0).clip(1))
            lag_count, fft_size = max(1, len(block) // 2), 1 << (2 * len(block) - 1).bit_length()
            power = np.abs(np.fft.rfft(block, fft_size, 0)) ** 2
            covariance[:lag_count] += np.fft.irfft(power, fft_size, 0)[:lag_count]
    correlation = covariance / covariance[0].clip(1e-12)
    autocorrelation_time = 2 * (correlation * np.cumprod(correlation > 0, 0)).sum(0) - 1
    return covariance[0] / len(values), (len(values) / autocorrelation_time.clip(1)).clip(2)


_jit = numba.njit(cache=True, fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy")


@_jit
def _compute_t_values(
    residuals: np.ndarray, scale: np.ndarray, centre: np.ndarray, spread: np.ndarray, burst_limit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return |t| for each residual of one sequence, and the clipped residuals that enter the means."""
    event_count, channel_count = residuals.shape
    t_values, clipped = np.empty_like(residuals), np.empty_like(residuals)
    is_extreme = np.zeros(event_count + _MAX_BURST_LENGTH, np.bool_)  # the padding also serves negative indices
    for event in range(event_count):
        extreme_count = 0
        for channel in range(channel_count):
            residual = residuals[event, channel]
            residual = np.float32(_MISSING_RESIDUAL) if np.isnan(residual) else residual / scale[channel]
            residual -= centre[channel]
            t_values[event, channel] = abs(residual) / spread[channel]
            clipped[event, channel] = min(max(residual, np.float32(-_CLIP_LIMIT)), np.float32(_CLIP_LIMIT))
            extreme_count += t_values[event, channel] > burst_limit[channel]
        is_extreme[event] = extreme_count > 0
    # Exclude bursts from the means, where they would raise the loss of the good events between two bursts.
    for event in range(event_count):
        if is_extreme[event] and not (is_extreme[event - _MAX_BURST_LENGTH] or is_extreme[event + _MAX_BURST_LENGTH]):
            clipped[event] = 0
    return t_values, clipped


@_jit
def _apply_moving_means(t_values: np.ndarray, clipped: np.ndarray, length: int, spread: np.ndarray) -> None:
    """Raise `t_values` in place to the smaller of the trailing and leading means, where both have the same sign."""
    event_count, channel_count = t_values.shape
    trailing_sums, leading_sums = np.zeros(channel_count), clipped[: length - 1].astype(np.float64).sum(0)
    inverse_spread = 1 / spread
    for event in range(event_count):
        # A sum that the end of the sequence truncates is scaled to the variance of a complete one.
        trailing_factor = math.sqrt(2 / (min(length, event + 1) * length))
        leading_factor = math.sqrt(2 / (min(length, event_count - event) * length))
        outgoing, incoming = max(event - length, 0), min(event + length - 1, event_count - 1)
        # Weights of 0 or 1 keep the inner loop free of branches.
        outgoing_weight, incoming_weight = 1.0 * (event >= length), 1.0 * (event + length <= event_count)
        for channel in range(channel_count):
            trailing = trailing_sums[channel] + clipped[event, channel] - outgoing_weight * clipped[outgoing, channel]
            leading = leading_sums[channel] + incoming_weight * clipped[incoming, channel]
            trailing_sums[channel], leading_sums[channel] = trailing, leading - clipped[event, channel]
            trailing, leading = trailing * trailing_factor, leading * leading_factor
            shift = max(min(trailing, leading), min(-trailing, -leading))
            t_values[event, channel] = max(t_values[event, channel], np.float32(shift * inverse_spread[channel]))


@_jit
def _reduce_channels(t_values: np.ndarray, degrees_of_freedom: np.ndarray, top_channels: np.ndarray) -> np.ndarray:
    """Convert `t_values` to Gaussian z-scores and return each event's maximum. Fills `top_channels` in place."""
    event_count, channel_count = t_values.shape
    losses, squared_z = np.empty(event_count, np.float32), np.empty(channel_count)
    for event in range(event_count):
        for channel in range(channel_count):
            ratio = np.float64(t_values[event, channel]) ** 2 / degrees_of_freedom[channel]
            logarithm = ratio * (1 - ratio / 2) if ratio < 0.003 else math.log1p(ratio)
            squared_z[channel] = (degrees_of_freedom[channel] - 0.5) * logarithm
        for rank in range(TOP_CHANNEL_COUNT):
            argmax = 0
            for channel in range(1, channel_count):
                argmax = channel if squared_z[channel] > squared_z[argmax] else argmax
            if rank == 0:
                losses[event] = math.sqrt(squared_z[argmax])
            elif losses[event] < _MIN_LOSS_FOR_SECOND_CHANNEL or 4 * squared_z[argmax] <= losses[event] ** 2:
                break
            top_channels[event, rank], squared_z[argmax] = argmax, -1
    return losses


@_jit
def _propagate_persistent_losses(losses: np.ndarray) -> np.ndarray:
    """Extend each persistent fault over adjacent events with a slightly lower loss (hysteresis)."""
    event_count = len(losses)
    result, moving_minimum = losses.copy(), losses.copy()
    for shift in range(1, min(_PERSISTENCE_RADIUS + 1, event_count)):
        for event in range(event_count - shift):
            moving_minimum[event] = min(moving_minimum[event], losses[event + shift])
        for event in range(shift, event_count):
            moving_minimum[event] = min(moving_minimum[event], losses[event - shift])
    max_distance = _PROPAGATION_RADIUS - _PERSISTENCE_RADIUS
    for origin in range(event_count):
        for step in (-1, 1):
            loss, event = moving_minimum[origin], origin + step
            while 0 <= event < event_count and abs(event - origin) <= max_distance and loss > moving_minimum[event]:
                loss = min(loss, losses[event] / np.float32(_PROPAGATION_RATIO))
                result[event] = max(result[event], loss)
                event += step
    return result


@_jit
def _compute_losses(
    residuals: np.ndarray, sequence_starts: np.ndarray, lengths: np.ndarray, parameters: np.ndarray, spreads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    scale, centre, burst_limit, degrees_of_freedom = parameters[0], parameters[1], parameters[2], parameters[3]
    losses = np.empty(len(residuals), np.float32)
    top_channels = np.full((len(residuals), TOP_CHANNEL_COUNT), -1, np.int16)
    for sequence, start in enumerate(sequence_starts):
        stop = sequence_starts[sequence + 1] if sequence + 1 < len(sequence_starts) else len(residuals)
        t_values, clipped = _compute_t_values(residuals[start:stop], scale, centre, spreads[0], burst_limit)
        for index, length in enumerate(lengths):
            _apply_moving_means(t_values, clipped, length, spreads[index + 1])
        maxima = _reduce_channels(t_values, degrees_of_freedom, top_channels[start:stop])
        losses[start:stop] = _propagate_persistent_losses(maxima)
    return losses, top_channels
