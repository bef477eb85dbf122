"""The default fault detector: a low-rank model of the beam's motion, and tests on each monitor's residual."""

import numpy as np
from scipy import ndimage

from lhcml_dist.learn.optics import faults, harmonics
from lhcml_dist.learn.optics.faults import MIN_TURN_COUNT, MotionAnalysis, Scores
from lhcml_dist.learn.optics.harmonics import SpectralLines

_MAX_MODE_COUNT = 12
_QUIET_FRACTION = 0.6
"""Fraction of the monitors, those with the least noise, to which the modes are fitted."""
_MIN_SIGNIFICANCE = 7.0
"""In standard deviations."""
_SAMPLE_TURN_COUNT = 600
_CAUSES_BY_PRIORITY = ["no_signal", "tune", "step", "line", "spike"]


def analyse_motion(positions: np.ndarray, group_ids: np.ndarray) -> MotionAnalysis:
    """Fit the motion that the monitors share, and score each monitor's residual.

    Parameters
    ----------
    positions
        Shape (monitor, turn), of monitors that pass `faults.score_raw_readings`.
    group_ids
        Shape (2, monitor): the region and the type of each monitor, whose noise is compared within its group.

    Returns
    -------
    MotionAnalysis
        Amplitudes, noise and denoised positions are in the unit of `positions`.
    """
    turn_count, orbit = positions.shape[1], positions.mean(1, keepdims=True)
    turn_sample = _sample_turns(turn_count)
    scale = np.float32(np.median(positions[:, turn_sample].std(1)))
    centred = (positions - orbit) / scale
    modes, noise_inflation = _fit_shared_modes(centred)
    weights = centred @ modes.T
    motion = weights @ modes
    residuals = (centred - motion) / noise_inflation[:, None]

    noise = _compute_row_norms(residuals) / (turn_count - len(modes)) ** 0.5
    # Noise-free simulations still have lines that are too weak to be modes.
    noise_floor = 0.01 * (_compute_row_norms(weights) / turn_count**0.5)
    robust_noise = np.maximum(1.4826 * np.median(np.abs(residuals[:, turn_sample]), 1), noise_floor).clip(1e-6)
    reference_noise, max_ratio = faults.estimate_reference_noise(np.maximum(noise, noise_floor), group_ids, 3.5)
    extra_lines = harmonics.find_main_lines(harmonics.compute_spectra(residuals), turn_count)
    line_significance = extra_lines.amplitude / np.maximum(noise, robust_noise) * (turn_count / 3) ** 0.5
    scores = {
        "noise": noise / np.maximum(reference_noise, noise_floor) / max_ratio,
        "spike": np.abs(residuals).max(1) / np.maximum(robust_noise, reference_noise) / _MIN_SIGNIFICANCE,
        "step": _score_steps(residuals, np.maximum(noise, noise_floor)),
        "line": np.minimum(line_significance / _MIN_SIGNIFICANCE, extra_lines.amplitude / reference_noise / 1.5),
    }
    lines, tune_scores = _score_tunes(
        centred[:, _find_oscillating_turns(weights, modes)],
        robust_noise,
        np.maximum(noise, reference_noise),
        np.where(scores["line"] > 1, extra_lines.tune, np.nan),
    )
    robust_noise_score = np.minimum(robust_noise, noise) / np.maximum(reference_noise, noise_floor) / max_ratio
    scores = _attribute_to_root_cause(scores | tune_scores, robust_noise_score)
    lines = lines._replace(amplitude=lines.amplitude * scale)
    return MotionAnalysis(scores, lines, noise * scale, motion * scale + orbit, bool(tune_scores))


def find_noise_only_monitors(analysis: MotionAnalysis) -> np.ndarray:
    """Return a mask of the monitors that read only noise, if they are so many that they bias `analysis` itself.

    A minority that sees the oscillation may just have a large beta, so it must exceed the others by more than beta can
    explain. Its phases must differ, which those of electrical interference do not.
    """
    (_, amplitude, phase), noise = analysis.lines, analysis.noise.clip(1e-30)
    significance = amplitude * (analysis.denoised.shape[1] / 3) ** 0.5
    is_noise = significance < 5 * noise
    # If the fitted modes miss the oscillation, it counts as noise in the monitors that see it.
    has_signal = ~is_noise & (significance > 3 * _MIN_SIGNIFICANCE * np.minimum(noise, np.median(noise)))
    if is_noise.mean() < 0.15 or has_signal.sum() < 3 or abs(np.exp(4j * np.pi * phase[has_signal]).mean()) > 0.95:
        return np.zeros(len(noise), bool)
    max_amplitude = (0.2 if has_signal.mean() >= 0.5 else 0.05) * np.quantile(amplitude[has_signal], 0.25)
    return is_noise & (np.median(amplitude[is_noise]) < max_amplitude)


def _sample_turns(turn_count: int) -> np.ndarray:
    """Return a fixed random subset of turn indices. A regular stride could alias with the tune."""
    return np.sort(np.random.default_rng(0).permutation(turn_count)[:_SAMPLE_TURN_COUNT])


def _compute_row_norms(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", matrix, matrix))


def _fit_shared_modes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return orthonormal modes (mode, turn), and the factor by which they change each monitor's residual noise.

    Only the quietest monitors are used, so that a fault that several share is not fitted as motion. The modes contain
    those monitors' noise, which lowers their residuals and raises the others'.
    """
    monitor_count, turn_count = centred.shape
    norms, stride = _compute_row_norms(centred), -(-monitor_count // 128)
    _, initial_modes = harmonics.compute_truncated_svd(centred[::stride] / norms[::stride, None], 2)
    residual_norms = np.sqrt(np.maximum(norms**2 - _compute_row_norms(centred @ initial_modes.T) ** 2, 1e-4 * norms**2))
    quiet_indices = np.flatnonzero(residual_norms <= np.quantile(residual_norms, _QUIET_FRACTION))
    quiet_count, quiet_norms = len(quiet_indices), residual_norms[quiet_indices]
    whitened = centred[quiet_indices] / (quiet_norms[:, None] / np.float32(turn_count**0.5))
    singular_values, modes = harmonics.compute_truncated_svd(whitened, min(_MAX_MODE_COUNT, max(2, quiet_count // 3)))
    is_above_noise = singular_values > 1.1 * (quiet_count**0.5 + turn_count**0.5)
    is_widespread = np.median(np.abs(whitened @ modes.T), 0) > 0.25 * singular_values / quiet_count**0.5
    is_selected = is_above_noise & (is_widespread | (np.arange(len(modes)) < 2))
    leaked_noise = ((centred @ modes[is_selected].T / singular_values[is_selected]) ** 2).sum(1) * turn_count
    variance_ratio = 1 + leaked_noise / np.median(quiet_norms) ** 2
    variance_ratio[quiet_indices] = (1 - leaked_noise[quiet_indices] / quiet_norms**2).clip(0.3)
    return np.linalg.qr(modes[is_selected].T)[0].T, np.sqrt(variance_ratio, dtype=np.float32)


def _score_steps(residuals: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """CUSUM change-point test. A step scores above 1 if it is significant and at least as large as `noise`."""
    monitor_count, turn_count = residuals.shape
    block_size = 1 + turn_count // _SAMPLE_TURN_COUNT
    split_turns = np.arange(block_size, turn_count, block_size, dtype=np.float32)
    blocks = residuals[:, : len(split_turns) * block_size].reshape(monitor_count, -1, block_size)
    split_weights = np.sqrt(split_turns * (turn_count - split_turns) / turn_count)
    statistic = np.abs((blocks @ np.ones(block_size, np.float32)).cumsum(1)) / split_weights
    best_splits = statistic[:, 2:-2].argmax(1) + 2
    significance = statistic[np.arange(monitor_count), best_splits] / noise
    return np.minimum(significance / _MIN_SIGNIFICANCE * 1.2, significance / split_weights[best_splits])


def _find_oscillating_turns(weights: np.ndarray, modes: np.ndarray) -> slice:
    """Return the turns from the kick until its power has decayed to 5%."""
    power = ndimage.uniform_filter1d(np.median(weights**2, 0) @ modes**2, MIN_TURN_COUNT)
    first, last = np.flatnonzero(power >= 0.05 * power.max())[[0, -1]]
    return slice(first, last + 1) if last - first >= MIN_TURN_COUNT else slice(None)


def _score_tunes(
    centred: np.ndarray, robust_noise: np.ndarray, noise: np.ndarray, extra_tunes: np.ndarray
) -> tuple[SpectralLines, Scores]:
    """Return the main lines and their scores, which are empty if the oscillation is not significant.

    `extra_tunes` is the tune of a significant line in each monitor's residual, or NaN.
    """
    turn_count, spectra = centred.shape[1], harmonics.compute_spectra(centred)
    tune, bin_width = harmonics.find_common_tune(spectra, turn_count), 1 / turn_count
    beam_lines = harmonics.find_main_lines(spectra, turn_count, tune - bin_width, tune + bin_width)
    if np.median(beam_lines.amplitude / robust_noise) * turn_count**0.5 <= 3 * _MIN_SIGNIFICANCE:
        return beam_lines, {}
    highest_lines = harmonics.find_main_lines(spectra, turn_count)
    is_off_tune = highest_lines.amplitude > 2 * beam_lines.amplitude
    is_off_tune &= np.abs(highest_lines.tune - extra_tunes) < bin_width
    lines = SpectralLines(*(np.where(is_off_tune, *pair) for pair in zip(highest_lines, beam_lines, strict=True)))
    offsets = np.abs(lines.tune - np.median(beam_lines.tune))
    pulls = offsets * lines.amplitude * turn_count**1.5 / (1.6 * noise)  # about 1 for a pure tone, more if broadened
    pull_scores = pulls / max(1, 1.48 * np.median(pulls)) / _MIN_SIGNIFICANCE
    tune_scores = np.minimum(pull_scores, offsets / faults.compute_tune_tolerance(beam_lines.tune))
    return lines, {"tune": tune_scores, "no_signal": faults.score_weak_signal(lines.amplitude)}


def _attribute_to_root_cause(scores: Scores, robust_noise_score: np.ndarray) -> Scores:
    """Give each monitor's highest score to the test of the likeliest cause, since one fault fails several tests.

    For example, a step or a wrong tune also raises the noise.
    """
    scores = dict(scores)
    max_scores, is_attributed = np.max(list(scores.values()), 0), np.zeros(len(robust_noise_score), bool)
    causes = {test: scores[test] > 1 for test in _CAUSES_BY_PRIORITY if test in scores}
    causes["spike"] &= robust_noise_score < 1
    for test, is_cause in causes.items():
        scores[test] = np.where(is_cause & ~is_attributed, max_scores, np.minimum(scores[test], max_scores))
        is_attributed |= is_cause
    return {
        test: np.where(is_attributed & ~causes[test] if test in causes else is_attributed, 0, values)
        for test, values in scores.items()
    }
