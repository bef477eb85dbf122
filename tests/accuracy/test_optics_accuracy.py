"""The optics study against simulated truth, MAD-X and a real measurement."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tfs

import lhcml_dist
from lhcml_dist.runtime.simulation import write_simulation
from tests.support.fodo_ring import (
    compute_rms,
    run_optics,
)
from tests.support.madx import MadxLhc


def test_large_errors_are_located_and_uncertainties_are_calibrated():
    pulls = []
    for seed in range(4):
        summary, tables = lhcml_dist.run(
            write_simulation("optics", Path(str(seed)), {"seed": seed, "cells": 6}), report=False, workers=0
        )
        truth, errors = pd.read_csv(f"{seed}/truth.csv"), tables["errors"]
        assert set(summary["located"]) == set(truth.loc[truth["large"], "name"])
        pulls.append((errors["dk1l"] - truth["dk1l"]) / errors["sigma"])
    assert 0.65 < compute_rms(pulls) < 1.25
    np.testing.assert_allclose(tfs.read("3/results/errors.tfs")["DK1L"], errors["dk1l"])


@pytest.fixture(scope="module")
def create_lhc(public_data):
    """Create each beam once. Only beam 1 is matched, to the tunes of the files with known errors."""
    pytest.importorskip("cpymad")
    lattice_directory, tunes = public_data / "accelerator/optics/lattice", {1: (62.28, 60.31), 2: None}
    return functools.cache(lambda beam: MadxLhc(lattice_directory, beam=beam, tunes=tunes[beam]))


def test_known_magnet_errors_are_located(public_data, create_lhc):
    path = public_data / "accelerator/optics/known_errors/b1_twiss_quadrupole_error.dat"
    errors = run_optics(model=create_lhc(1).model, measurement=path).tables["errors"].set_index("name")
    expected = {"MQY.5L4.B1": 3.4e-4, "MQY.A4L8.B1": 4.42e-4, "MQY.B4L8.B1": 4.42e-4}
    assert errors.loc[errors["located"], "dk1l"].to_dict() == pytest.approx(expected, rel=0.01)


def test_known_circuit_errors_are_located(public_data, create_lhc):
    path = public_data / "accelerator/optics/known_errors/b1_twiss_mqt_quadrupole_error.dat"
    located = run_optics(model=create_lhc(1).model, measurement=path).tables["located"].set_index("suspect")
    expected_k1 = {
        "MQT focusing in arc 23": -2.5e-3,
        "MQT focusing in arc 34": 5.6e-4,
        "MQT defocusing in arc 67": 3.6e-4,
        "MQT focusing in arc 78": 4.8e-4,
    }
    circuit_length = 8 * 0.32
    assert (located["dk1l"] / circuit_length).to_dict() == pytest.approx(expected_k1, rel=0.01)


@pytest.mark.parametrize("beam", [1, 2])
def test_the_correction_reduces_the_beating_in_madx(create_lhc, rng, beam):
    lhc = create_lhc(beam)
    lhc.set_errors(rng.normal(size=len(lhc.prior_sigma)) * lhc.prior_sigma)
    beating_before = lhc.compute_rms_beating()
    summary = run_optics(model=lhc.model, measurement=lhc.measure_phases(rng)).summary
    lhc.madx.call(str(Path("out/correction.madx").absolute()))
    beating_after = lhc.compute_rms_beating()
    assert summary["beating_before"] == pytest.approx(beating_before, rel=0.1)
    assert beating_after == pytest.approx(summary["beating_after"], rel=0.4)
    assert beating_after < 0.25 * beating_before


def test_the_measurement_of_2017_is_fitted(public_data):
    data_directory = public_data / "accelerator/optics"
    summary, tables = run_optics(
        model=data_directory / "model", measurement=data_directory / "measured_getllm", observables="phase"
    )
    assert summary["other_model"]
    assert summary["phase_after"] < 0.6 * summary["phase_before"]
    assert "BPM.5L8.B1" in tables["residuals"].query("doubted")["name"].tolist()  # its polarity is wrong
