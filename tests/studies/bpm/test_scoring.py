from pathlib import Path

import numpy as np
import pytest

from lhcml_dist import InputError
from lhcml_dist.studies.bpm.simulate import simulate_kick
from tests.support.kicks import (
    convert_to_frames,
    list_faults,
    run_bpm,
    run_bpm_on_kick,
)


@pytest.mark.parametrize(
    ("monitor_count", "turn_count", "noise"), [(536, 250, 0.085), (16, 64, 0.085), (99, 500, 0), (99, 500, 3)]
)
def test_a_healthy_set_has_no_fault(rng, monitor_count, turn_count, noise):
    assert (
        not run_bpm(convert_to_frames(simulate_kick(rng, monitor_count, turn_count, noise)))
        .tables["bpms"]["faulty"]
        .any()
    )


def test_a_fault_that_many_monitors_share_is_not_fitted_as_motion(rng):
    planes = simulate_kick(rng, 300, 300)
    planes[0].positions[:30, 150:] += 0.5
    planes[1].positions[:30] = np.cos(2 * np.pi * (0.29 * np.arange(300) + rng.random((30, 1)))) + rng.normal(
        0, 0.085, (30, 300)
    )
    bpms = run_bpm(convert_to_frames(planes)).tables["bpms"]
    assert bpms["faulty"].tolist() == ([True] * 30 + [False] * 270) * 2


def test_a_kick_that_decoheres_is_healthy(rng):
    envelope = np.exp(-((np.arange(2000) / 150) ** 2) / 2) * np.tile([[0.57], [1.3]], (150, 1))
    positions = envelope * np.cos(2 * np.pi * (0.28 * np.arange(2000) + rng.random((300, 1)))) + rng.normal(
        0, 0.085, envelope.shape
    )
    bpms = run_bpm(positions).tables["bpms"]
    assert not bpms["faulty"].any()
    assert bpms["tune"].median() == pytest.approx(0.28, abs=3e-4)


def test_a_third_of_the_monitors_may_be_noisy(rng):
    planes = simulate_kick(rng, 300, 300)
    planes[0].positions[:100] += rng.normal(0, 0.7, (100, 300))
    planes[1].positions[:100, 77] += 3
    assert run_bpm(convert_to_frames(planes)).tables["bpms"]["faulty"].tolist() == ([True] * 100 + [False] * 200) * 2


@pytest.mark.parametrize(
    ("offset", "noise", "dead_count"),
    [(0.5, 0, 35), (0.5, 0, 40), (0, 0, 35), (np.nan, 0, 35), (0.5, 0.085, 12), (0.5, 0.085, 25), (0.5, 0.085, 35)],
)
def test_every_dead_monitor_of_a_plane_is_listed(planes, rng, offset, noise, dead_count):
    dead_indices = rng.permutation(40)[:dead_count]
    planes[0].positions[dead_indices] = offset + rng.normal(0, noise, (dead_count, 300))
    result = run_bpm_on_kick(planes, denoise=True, report=dead_count == 40)
    assert result.summary["verdict"].startswith(f"{dead_count} of 80")
    assert set(Path("out/bad_bpms.txt").read_text().split()) == set(planes[0].names[dead_indices])


def test_interference_without_a_kick_flags_only_the_affected_monitors(planes, rng):
    planes[0].positions[:] = rng.normal(0.5, 0.02, (40, 300))
    planes[0].positions[:5] += np.cos(2 * np.pi * 0.1 * np.arange(300))
    assert list_faults(run_bpm_on_kick(planes)) == {("x", name) for name in planes[0].names[:5]}


def test_an_acquisition_without_beam_is_rejected(planes):
    for value, message in [(0, "every reading is zero"), (0.5, "0 working monitors")]:
        with pytest.raises(InputError, match=message):
            run_bpm_on_kick([turns._replace(positions=np.full((40, 300), value)) for turns in planes])
