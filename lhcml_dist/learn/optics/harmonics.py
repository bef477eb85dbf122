"""Harmonic analysis and truncated SVD of turn-by-turn positions."""

from typing import NamedTuple

import numpy as np
from scipy import fft, linalg

MIN_BETATRON_TUNE = 1 / 32
"""Lines below this tune are taken as synchrotron motion."""


class SpectralLines(NamedTuple):
    """One spectral line per monitor."""

    tune: np.ndarray
    amplitude: np.ndarray
    phase: np.ndarray
    """In units of 2 pi, extrapolated to the first turn with the median tune."""


def compute_spectra(centred: np.ndarray) -> np.ndarray:
    """Return the Hann-windowed FFT of each row, scaled so that a bin-centred tone's peak equals its amplitude."""
    turn_count = centred.shape[-1]
    window = (1 - np.cos(2 * np.pi * np.arange(turn_count) / turn_count)) * 2 / turn_count
    return fft.rfft(centred * window.astype(centred.dtype))


def find_main_lines(
    spectra: np.ndarray, turn_count: int, min_tune: float = MIN_BETATRON_TUNE, max_tune: float = 0.5
) -> SpectralLines:
    """Find each row's highest line from `min_tune` to `max_tune`. Three-bin interpolation is exact for a pure tone."""
    last_bin = min(int(np.ceil(max_tune * turn_count)), spectra.shape[1] - 2)
    first_bin = min(max(int(min_tune * turn_count), 1), last_bin)
    row_indices = np.arange(len(spectra))
    peak_bins = first_bin + np.abs(spectra[:, first_bin : last_bin + 1]).argmax(1)
    left, centre, right = (np.abs(spectra[row_indices, peak_bins + offset]).astype(float) for offset in (-1, 0, 1))
    shift = (2 * (right - left) / np.maximum(left + 2 * centre + right, 1e-300)).clip(-0.9, 0.9)
    tune = (peak_bins + shift) / turn_count
    phase = np.angle(spectra[row_indices, peak_bins]) / (2 * np.pi) + (peak_bins - np.median(tune) * turn_count) / 2
    return SpectralLines(tune, centre * (1 - shift**2) / np.sinc(shift), wrap_phase(phase))


def wrap_phase(phase: np.ndarray) -> np.ndarray:
    """Wrap a phase in units of 2 pi to [-0.5, 0.5)."""
    return (phase + 0.5) % 1 - 0.5


def find_common_tune(spectra: np.ndarray, turn_count: int) -> float:
    """Return the tune of the bin with the most power, after each monitor's power is normalised to 1."""
    power = np.abs(spectra) ** 2
    summed_power = (power / np.maximum(power.sum(1, keepdims=True), 1e-30)).sum(0)
    first_bin = max(1, int(MIN_BETATRON_TUNE * turn_count))
    return float(first_bin + summed_power[first_bin:-1].argmax()) / turn_count


def compute_truncated_svd(matrix: np.ndarray, max_rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest singular values in descending order, and their right singular vectors as rows."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    gram = (matrix.T @ matrix if is_tall else matrix @ matrix.T).astype(float)
    index_range = (max(0, len(gram) - max_rank), len(gram) - 1)
    eigenvalues, vectors = linalg.eigh(gram, subset_by_index=index_range, check_finite=False)
    order = np.flatnonzero(eigenvalues > 1e-6 * eigenvalues[-1])[::-1]  # smaller ones are float32 rounding error
    singular_values, vectors = np.sqrt(eigenvalues[order]), vectors[:, order].astype(matrix.dtype)
    return singular_values, vectors.T if is_tall else (vectors / singular_values.astype(matrix.dtype)).T @ matrix
