from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lhcml_dist import InputError
from lhcml_dist.engines.resources import Resources
from lhcml_dist.formats import timber
from lhcml_dist.studies.base import find_study
from tests.support.beam_studies import run_lifetime


@pytest.fixture
def table(rng):
    """The best lifetime is on the diagonal, at the lowest octupole current. Below 20 A the beam is unstable."""
    frame = pd.DataFrame(rng.uniform([0.27, 0.27, 0], [0.33, 0.33, 60], (200, 3)), columns=["Qx", "Qy", "octupoles"])
    hours = 30 * np.exp(-((frame["Qx"] - 0.3) ** 2 + (frame["Qy"] - 0.3) ** 2) / 0.04**2 - frame["octupoles"] / 100)
    unstable = np.where(frame["octupoles"] < 20, "yes", "no")
    return frame.assign(
        fill=np.arange(200) // 5, Lifetime=hours * rng.lognormal(0, 0.02, 200), unstable=unstable, chroma=15
    )


def test_the_proposal_satisfies_every_constraint(table):
    summary, tables = run_lifetime(table, separation=0.02, report=True)
    proposal = summary["proposal"]
    assert 0.02 <= abs(proposal["Qx"] - proposal["Qy"]) < 0.023
    assert (proposal["Qx"] + proposal["Qy"]) / 2 == pytest.approx(0.3, abs=0.004)
    assert 20 < proposal["octupoles"] < 30
    assert 0.8 < summary["coverage"] < 0.98
    assert "chroma never changed" in " ".join(summary["notes"])
    assert tables["front"]["lifetime"].max() > 1.1 * tables["proposal"]["lifetime"][1]
    assert len(tables["next_scan"].drop_duplicates(["Qx", "Qy"])) == 10
    unconstrained = run_lifetime(table, second="none", bounds={"qx": 0.31}, folds=2).summary
    assert unconstrained["proposal"]["Qx"] == pytest.approx(0.31)
    assert unconstrained["proposal"]["octupoles"] < 20
    assert "not taken into account" in unconstrained["verdict"]


@pytest.mark.parametrize(
    ("stability_data", "settings", "is_safe"),
    [
        ("absent", {"report": True}, False),
        ("empty", {}, False),
        ("no threshold", {"report": True}, False),
        ("no threshold", {"limit": 0.5}, True),
        ("always stable", {}, True),
    ],
)
def test_only_stability_data_make_a_point_safe(table, stability_data, settings, is_safe):
    columns = {
        "absent": {},
        "empty": {"unstable": np.nan},
        "no threshold": {"emittance_growth": 1 - table["octupoles"] / 60},
        "always stable": {"unstable": "no"},
    }
    summary, tables = run_lifetime(
        table.drop(columns="unstable").assign(**columns[stability_data])[:80], folds=2, **settings
    )
    assert tables["proposal"]["trusted"][1]
    assert tables["proposal"]["safe"][1] == summary["stability_checked"] == is_safe
    assert ("not known to be safe" in summary["verdict"]) != is_safe
    assert is_safe or not any(rows["safe"].any() for rows in tables.values() if "safe" in rows)
    assert tables["proposal"]["second"].isna().all() == (summary["second"] is None)


def test_unusable_data_and_settings_are_reported(table):
    assert "no setting varies" in run_lifetime(table.assign(Qx=0.28, Qy=0.31, octupoles=40)).summary["verdict"]
    assert "fewer than 20" in run_lifetime(table[:9]).summary["verdict"]
    for settings, message in [
        ({"bounds": {"Qx": [62.2, 62.4]}}, "only measured"),
        ({"knobs": "Qz"}, "no 'Qz'"),
        ({"mode": "RAMP"}, "no beam mode"),
    ]:
        with pytest.raises(InputError, match=message):
            run_lifetime(table, **settings)


@pytest.mark.parametrize("encoding", ["two flags", "growth", "stable"])
def test_each_encoding_of_instability_constrains_the_proposal(table, encoding):
    is_unstable = table.pop("unstable") == "yes"
    columns = {
        "two flags": {"unstable_h": 0, "unstable_v": is_unstable},
        "growth": {"emittance": 2 + 1.6 * is_unstable},
        "stable": {"stable": 1 * ~is_unstable},
    }
    proposal = run_lifetime(
        table.assign(**columns[encoding], id=range(200), loss_rate=1 / table["Lifetime"]), folds=2
    ).summary["proposal"]
    assert list(proposal) == ["Qx", "Qy", "octupoles"]
    assert proposal["octupoles"] > 20


def test_plan_checks_the_header_and_parses_no_log(monkeypatch):
    monkeypatch.delattr(timber, "read_variables")
    Path("log.csv").write_text("time,intensity\n1500000000,1e13\n")
    Path("other.csv").write_text("a,b\n1,2\n")
    study, resources = find_study("lifetime"), Resources(1, 8 * 10**9)
    assert len(study.plan(study.settings(data="log.csv"), resources).inputs["data"]) == 1
    with pytest.raises(InputError, match="no column called lifetime or time"):
        study.plan(study.settings(data="other.csv"), resources)
