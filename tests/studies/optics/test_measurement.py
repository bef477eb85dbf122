import numpy as np
import pytest

from tests.support.fodo_ring import ELEMENTS, IS_MAGNET, IS_MONITOR, MODEL, compute_perturbed_twiss, run_optics


def test_missing_unknown_and_inverted_monitors_do_not_bias_the_fit(rng):
    errors = np.zeros(64)
    errors[20] = 8e-4
    twiss = compute_perturbed_twiss(errors)[["name", "keyword", "s", "mux", "muy"]]
    twiss[["mux", "muy"]] += rng.normal(0, 2e-4, (len(twiss), 2))
    rows = twiss.index[IS_MONITOR]
    twiss.loc[rows[5], "mux"] = np.nan
    twiss.loc[rows[9], "name"] = "BPM.NEW"
    twiss.loc[rows[40], "muy"] += 0.5
    summary, tables = run_optics(
        measurement=twiss.assign(name=twiss["name"].str.lower()).drop(columns="s").sort_values("name"), report=True
    )
    assert summary["located"] == [ELEMENTS["name"][IS_MAGNET].iloc[20]]
    assert tables["errors"]["dk1l"][20] == pytest.approx(8e-4, rel=0.03)
    residuals = tables["residuals"].set_index(["plane", "name"])
    assert residuals.index[residuals["doubted"]].tolist() == [("y", name) for name in twiss["name"][rows[40:42]]]
    assert residuals["before"]["x", twiss["name"][rows[10]]] == twiss["name"][rows[8]]
    deviation = twiss["muy"] - MODEL["muy"]
    assert residuals["measured"]["y", twiss["name"][rows[2]]] == pytest.approx(deviation[rows[2]] - deviation[rows[1]])
    assert run_optics(measurement=twiss.drop(columns="mux")).summary["located"] == summary["located"]
