import numpy as np
import pandas as pd
import pytest

from tests.support.beam_studies import run_lifetime


def test_injections_dumps_and_gaps_are_not_losses(rng):
    seconds = np.arange(3000.0)
    intensity = 1e13 * np.exp(-seconds / 3600 / 5) * (1 + (seconds > 500) + 0.02 * (seconds > 900)) * (seconds < 2800)
    intensity *= np.where(seconds > 1700, 0.9, 1)  # a loss within the gap
    logs = pd.DataFrame({"time": 1.5e9 + seconds, "intensity": intensity + rng.normal(0, 1e8, 3000)})
    summary, tables = run_lifetime(logs.drop(index=range(1500, 1900)))
    np.testing.assert_allclose(tables["lifetimes"]["lifetime"], 5, rtol=0.01)
    assert len(tables["lifetimes"]) >= 38
    assert "1 gap, 2 injections, 1 dump" in " ".join(summary["notes"])


@pytest.mark.parametrize(("noise", "quantum"), [(3e-3, 1), (0, 1e11)])
def test_noise_and_rounding_do_not_bias_the_lifetime(rng, noise, quantum):
    seconds = np.arange(40_000.0)
    intensity = np.round(2e14 * np.exp(-seconds / 3600 / 50) * rng.normal(1, noise, len(seconds)) / quantum) * quantum
    summary, tables = run_lifetime(pd.DataFrame({"time": 1.5e9 + seconds, "intensity": intensity}), window=120)
    assert summary["overall_lifetime"] == pytest.approx(50, rel=0.15)
    assert tables["lifetimes"]["lifetime"].max() < 1e7


def test_a_pilot_is_beam_and_an_offset_is_not(rng):
    beam = np.repeat([0, 1e10, 2e14, 0], 900) * np.exp(-np.arange(3600) / 3600 / 2)
    beam[2000] = 1e17
    logs = pd.DataFrame({"time": 1.5e9 + np.arange(3600), "intensity": beam + rng.normal(5e8, 1e6, 3600)})
    rows = run_lifetime(logs).tables["lifetimes"]
    assert len(rows) in (29, 30, 31)
    np.testing.assert_allclose(rows["lifetime"], 2, rtol=0.15)
