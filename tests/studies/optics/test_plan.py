from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tfs

from lhcml_dist import InputError
from lhcml_dist.engines.resources import Resources
from lhcml_dist.studies.optics.plan import plan
from lhcml_dist.studies.optics.settings import OpticsSettings
from tests.support.fodo_ring import IS_MAGNET, IS_MONITOR, MODEL, run_optics


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"measurement": MODEL.assign(name=MODEL["name"].str.replace("B1", "B2"))}, "other beam"),
        ({"measurement": MODEL[IS_MONITOR][:4]}, "at least 8"),
        ({"measurement": MODEL.assign(mux=MODEL["mux"] * 2 * np.pi, muy=MODEL["muy"] * 2 * np.pi)}, "units of 2 pi"),
        ({"model": MODEL[~IS_MAGNET]}, "no quadrupoles"),
        ({"model": MODEL[:-30]}, "tunes"),
        ({"model": tfs.TfsDataFrame(MODEL[:120], headers={"Q1": 8.28, "Q2": 8.31})}, "cut short"),
        ({"spread": {"MQZ*": 3}}, "no magnet is called"),
    ],
)
def test_invalid_input_raises_with_the_reason(settings, message):
    with pytest.raises(InputError, match=message):
        run_optics(**{"measurement": MODEL} | settings)


def create_plan(**settings):
    return plan(OpticsSettings(**{"model": MODEL, "measurement": MODEL} | settings), Resources(1, 10**10, gpus=1))


def test_planning_checks_column_names_but_not_values():
    create_plan(model=MODEL.assign(betx=np.nan), measurement=MODEL.assign(mux="not a number"))
    with pytest.raises(InputError, match="no column 'alfy'"):
        create_plan(model=MODEL.drop(columns="alfy"))
    with pytest.raises(InputError, match="neither a twiss table"):
        create_plan(measurement=MODEL[["name", "s"]])


@pytest.mark.parametrize(("settings", "expected"), [({}, 0), ({"method": "paper"}, 1), ({"save_samples": True}, 1)])
def test_a_gpu_is_requested_only_to_generate_samples(settings, expected):
    assert create_plan(device="cuda", **settings).needs.gpus_per_worker == expected


def test_memory_that_the_plan_underestimates_is_checked_before_any_unit_runs(monkeypatch):
    monkeypatch.setattr("lhcml_dist.studies.optics.plan._MAX_ASSUMED_ELEMENT_COUNT", 1)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=3 * 10**9))
    with pytest.raises(InputError, match="This job needs about"):
        run_optics(measurement=MODEL, method="paper", samples=1_000_000)
