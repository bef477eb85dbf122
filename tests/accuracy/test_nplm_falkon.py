"""The native solver against stored results of Falkon, and against Falkon itself if it is installed."""

import numpy as np
import pytest
import torch

import lhcml_dist
from lhcml_dist.learn.kernel.basis import build_basis
from lhcml_dist.learn.kernel.model import KernelModel
from tests.support.nplm import (
    FALKON_RESULT_KEYS,
    run_falkon_case,
)


@pytest.mark.parametrize("fit", FALKON_RESULT_KEYS)
@pytest.mark.parametrize("name", ["drift5d_fault", "drift5d_narrow", "drift5d_null", "expo1d_tail"])
def test_t_is_within_a_percent_of_falkon(public_data, name, fit):
    case = dict(np.load(public_data / "falkon_reference" / f"{name}.npz"))
    assert run_falkon_case(case, fit) == pytest.approx(case[FALKON_RESULT_KEYS[fit]], rel=0.01)


def test_t_is_within_a_percent_of_falkon_at_full_rank(public_data):
    """Building this model takes most of the time, so both fits share it."""
    case = dict(np.load(public_data / "falkon_reference" / "gauss21d_full_rank.npz"))
    reference, batch, centres = (torch.tensor(case[key]).double() for key in ("reference", "data", "centres"))
    penalty, expected = float(case["penalty"]), float(case["weight"]) * len(reference)
    basis = build_basis(centres, float(case["sigma"]), penalty / 100)
    model = KernelModel(basis, reference, len(reference), None, cache_features=True)
    for fit, key in FALKON_RESULT_KEYS.items():
        t, _ = model.fit(batch, penalty * (len(reference) + expected), expected, converged=fit == "converged")
        assert t == pytest.approx(case[key], rel=0.01)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.ray)])
def test_falkon_itself_gives_the_same_tables(small_job, workers):
    pytest.importorskip("falkon", reason="Falkon is optional, and is not installed")
    settings = small_job | {"centres": 100, "penalty": 1e-5, "toys": 3, "max_toys": 3, "workers": workers}
    actual, expected = (
        lhcml_dist.run("nplm", solver, solver=solver, **settings).tables for solver in ("native", "falkon")
    )
    for table in ("tests", "null"):
        np.testing.assert_allclose(actual[table]["t"], expected[table]["t"], rtol=0.01)
