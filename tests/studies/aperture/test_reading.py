import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

from lhcml_dist.learn.aperture.scaling_laws import evaluate_model_2
from tests.support.beam_studies import make_aperture_table, run_aperture


def test_only_angles_are_converted_from_radians_and_sigma_does_not_replace_the_amplitude():
    Path("points.csv").write_text(f"seed,angle (rad),amplitude (radial),sigma\n1,{np.pi / 4},12.5,0.1\n")
    np.testing.assert_allclose(run_aperture("points.csv").tables["points"][["angle", "da"]], [[45, 12.5]])


def test_a_database_has_a_study_for_each_tune(rng):
    table, turns = (
        make_aperture_table(rng).rename(columns={"amplitude": "alost1"}).assign(tuney=60.32, name="x"),
        np.geomspace(1e3, 1e5, 9),
    )
    table.loc[4, "alost1"] = 5
    with closing(sqlite3.connect("my #1.db")) as database:
        pd.concat([table.assign(tunex=62.31), table[6:].assign(tunex=62.28)]).to_sql("da_post", database)
        pd.DataFrame({"seed": 1, "nturn": turns, "dassimp": evaluate_model_2(turns, 30, 0.3)}).to_sql(
            "da_vst", database
        )
    tables = run_aperture("my #1.db", method="paper").tables
    assert tables["studies"].set_index("study")["outliers"].to_dict() == {"my #1.db:62.31": 1, "my #1.db:62.28": 0}
    assert tables["extrapolation"]["da"][0] == pytest.approx(evaluate_model_2(1e6, 30, 0.3))


def make_scan(angles, aperture):
    """At each angle, particles survive up to the amplitude `aperture(angle)`."""
    rows = [
        (angle, aperture(angle) + excess, turns)
        for angle in angles
        for excess, turns in [(0, 100_000), (1, 5000), (2, 500)]
    ]
    return pd.DataFrame(rows, columns=["angle", "amplitude", "turns"])


@pytest.mark.parametrize(
    "angles",
    [[45], [30, 60], [15, 30, 45, 60, 75], range(5, 90, 5), [15, 45, 75], range(0, 91, 10), range(0, 360, 30), [1, 50]],
)
def test_the_average_of_a_constant_aperture_is_that_constant(angles):
    assert run_aperture(make_scan(angles, lambda angle: 10)).tables["curves"]["da"].iloc[-1] == pytest.approx(10)


def test_simpsons_rule_integrates_a_quadratic_aperture():
    scan = make_scan(np.arange(1, 12) * 7.5, lambda angle: 10 + 3 * (angle / 90) ** 2)
    assert run_aperture(scan).tables["curves"]["da"].iloc[-1] == pytest.approx(11, abs=1e-9)
    integral = quad(lambda angle: (10 + 3 * (2 * angle / np.pi) ** 2) ** 4 * np.sin(2 * angle), 0, np.pi / 2)[0]
    assert run_aperture(scan, column="dawsimp").tables["curves"]["da"].iloc[-1] == pytest.approx(
        integral**0.25, rel=1e-3
    )


@pytest.mark.parametrize("layout", ["five angles", "database", "early"])
def test_each_layout_of_sixdeskdb_gives_its_curve(layout):
    turns = np.geomspace(1e3, 1e5, 9).round()
    da = evaluate_model_2(turns, 34, 0.3)
    if layout == "database":
        with closing(sqlite3.connect(path := "study.db")) as database:
            pd.DataFrame({"seed": 1, "nturn": turns, "dastrap": da, "dassimp": 0.0}).to_sql("da_vst", database)
    else:
        columns = [1e5, da - 1, da, 0, 0, *[0.03] * 7, turns, turns + 9]
        if layout == "early":
            columns = [da - 1, da - 2, da - 1, da, *[0.03] * 7, turns, turns + 9, 1.41e9]
        np.savetxt(path := "DA.out", np.column_stack(np.broadcast_arrays(1, 62.31, 60.32, *columns)))
    np.testing.assert_allclose(run_aperture(path).tables["curves"][["turns", "da"]].T, [turns, da])


def test_compressed_files_and_commented_rows():
    Path("in").mkdir()
    rows = " lhc1s62.31_60.32 2 12 14.7 15 2 16\n#lhc2s62.31_60.32 2 12 9.7 15 2 16\n"
    Path("in/DAres.lhc.62.31_60.32.5.1.xz").write_bytes(lzma.compress(rows.encode()))
    Path("plain.dat").write_text("1 45 12.5\n#2 45 11.5\n3 45 12.25\n")
    for files, expected_count in (("in", 1), ("plain.dat", 2)):
        result = run_aperture(files)
        assert len(result.tables["points"]) == expected_count
        assert "1 comment lines that look like rows" in " ".join(result.summary["notes"])
