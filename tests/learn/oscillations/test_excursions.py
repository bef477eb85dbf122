"""Which bunches the default score flags. `positions` has shape (bunch, turn)."""

import numpy as np
import pytest
from scipy.signal import lfilter

from lhcml_dist.learn.oscillations.excursions import ExcursionModel, estimate_noise_fraction
from lhcml_dist.learn.oscillations.signal_features import compute_buffer_features
from lhcml_dist.studies.obsbox.signals import generate_quiet_positions
from tests.support.obsbox import OSCILLATION, TIME, TURN_COUNT


def extract_features(positions, window):
    buffer = positions.T.round()
    return compute_buffer_features([(0, 0, buffer)], buffer.shape, window)[1]


def fit_and_flag(positions, window=16, model=None):
    """Return the model, which is fitted on `positions` by default, and the bunches that it flags."""
    features, turn_counts = extract_features(positions, window), np.full(len(positions), positions.shape[1])
    model = model or ExcursionModel.fit(features, turn_counts, window, threshold=10)
    scores = model.compute_scores(features, model.estimate_baselines(features, turn_counts))
    return model, np.flatnonzero(scores > model.threshold).tolist()


def test_noisy_pilots_orbit_steps_and_injections_are_not_flagged(rng):
    batches = []
    for _ in range(4):
        positions = generate_quiet_positions(rng, 150, TURN_COUNT)
        positions[:3] += rng.normal(0, 150, (3, TURN_COUNT))
        positions[3:40, rng.integers(TURN_COUNT) :] += 3000
        positions[40:60, : rng.integers(TURN_COUNT)] = 0
        batches.append(positions)
    assert fit_and_flag(np.vstack(batches))[1] == []


@pytest.mark.parametrize("bunch_count", [2, 40])
def test_bunch_that_oscillates_throughout_is_flagged(rng, bunch_count):
    positions = generate_quiet_positions(rng, bunch_count, TURN_COUNT)
    positions[1] += 300 * OSCILLATION
    assert fit_and_flag(positions)[1] == [1]


@pytest.mark.parametrize(
    ("oscillating_count", "amplitude", "second_amplitude", "window"),
    [(38, 500, 0, 16), (40, 500, 0, 16), (40, 40, 0, 16), (40, 500, 0, 4), (40, 500, 0, 128), (40, 300, 300, 16)],
)
def test_beam_that_oscillates_throughout_is_flagged(rng, oscillating_count, amplitude, second_amplitude, window):
    phases = 2 * np.pi * np.arange(65536 if second_amplitude else TURN_COUNT)
    positions = rng.normal(500, 10, (40, len(phases)))
    positions[:oscillating_count] += amplitude * np.sin(0.31 * phases) + second_amplitude * np.sin(0.32 * phases)
    model, flagged = fit_and_flag(positions, window)
    assert flagged == list(range(oscillating_count))
    new_positions = rng.normal(500, 10, (20, TURN_COUNT))
    new_positions[3] += 60 * OSCILLATION * (TIME > 0.9)
    assert fit_and_flag(new_positions, window, model)[1] == [3]


@pytest.mark.parametrize(("turn_count", "amplitude", "second_amplitude"), [(TURN_COUNT, 25, 0), (4096, 300, 300)])
def test_documented_limits_for_a_beam_that_oscillates_throughout(rng, turn_count, amplitude, second_amplitude):
    phases = 2 * np.pi * np.arange(turn_count)
    positions = rng.normal(500, 10, (40, turn_count))
    positions += amplitude * np.sin(0.31 * phases) + second_amplitude * np.sin(0.32 * phases)
    assert fit_and_flag(positions)[1] == []


def test_noisy_pilots_do_not_mask_an_oscillating_beam(rng):
    positions = rng.normal(500, np.repeat([[150], [10]], [10, 30], 0), (40, TURN_COUNT))
    positions[10:] += 100 * OSCILLATION
    assert fit_and_flag(positions)[1] == list(range(10, 40))


@pytest.mark.parametrize(("turn_count", "window"), [(256, 16), (2048, 4), (2048, 128), (8192, 16), (TURN_COUNT, 4)])
def test_coloured_noise_is_not_classified_as_oscillation(rng, turn_count, window):
    white = rng.normal(0, 10, (100, turn_count))
    noises = [white, white / 25, rng.uniform(-20, 20, white.shape), white + 15 * OSCILLATION[:turn_count]]
    noises += [lfilter([1], [1, pole], white) for pole in (-0.9, 0.7)]
    positions = 500.3 + np.vstack(noises)
    positions[::5, : turn_count - 6 * window] = 0  # injected just before the record ends
    assert (estimate_noise_fraction(extract_features(positions, window), turn_count, window) == 1).all()


@pytest.mark.parametrize("affected_count", [3, 30])
def test_frozen_or_dead_readout_is_not_flagged(rng, affected_count):
    positions = rng.normal(500, 10, (30, TURN_COUNT))
    positions[:affected_count:2, 5000:7500] = positions[:affected_count:2, 4999, None]
    positions[1:affected_count:2, 8000:] = rng.normal(0, 1, TURN_COUNT - 8000)
    assert fit_and_flag(positions)[1] == []
