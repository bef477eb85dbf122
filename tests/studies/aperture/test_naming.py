import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lhcml_dist import InputError
from lhcml_dist.learn.aperture.scaling_laws import evaluate_model_2
from tests.support.beam_studies import make_aperture_table, run_aperture


def test_single_seed_files_are_grouped_and_short_curves_form_a_separate_case(rng):
    Path("in").mkdir()
    for seed, rows in make_aperture_table(rng, 12).groupby("seed"):
        rows.assign(turns=1e5).to_csv(f"in/seed{seed}.csv", index=False)
        turns = np.geomspace(1e3, 1e6 if seed == 1 else 1e5, 9)
        pd.DataFrame({"turns": turns, "da": evaluate_model_2(turns, 34, 0.3)}).to_csv(f"in/long_seed{seed}.csv")
    tables = run_aperture("in").tables
    assert tables["studies"][["study", "seeds"]].to_numpy().tolist() == [["seed*.csv", 12]]
    extrapolation = tables["extrapolation"]
    assert extrapolation["turns"].value_counts().to_dict() == {1e6: 11, 1e7: 1}
    np.testing.assert_allclose(extrapolation["da"], evaluate_model_2(extrapolation["turns"], 34, 0.3), rtol=0.02)
    with pytest.raises(InputError, match="two apertures"):
        run_aperture(pd.DataFrame({"turns": [1e3, 1e3, 1e4], "da": [9, 8, 7]}))


def write_dares_files(directory, angle_count):
    directory.mkdir(exist_ok=True)
    for index in range(1, angle_count + 1):
        if not (path := directory / f"DAres.lhc.62.31_60.32.5.{index}").exists():
            path.write_text(" lhc1s62.31_60.32 2 12 14.7 15 2 16\n")


@pytest.mark.parametrize(("angle_count", "has_summary"), [(5, False), (6, False), (10, True)])
def test_dares_files_of_any_angle_count(angle_count, has_summary):
    write_dares_files(Path(), angle_count)
    if has_summary:
        Path("DAres.lhc.62.31_60.32.5.plot").write_text("row\n" * angle_count)
    np.testing.assert_allclose(
        run_aperture("DAres.*").tables["points"]["angle"], np.linspace(0, 90, angle_count + 2)[1:-1]
    )


def list_input_names():
    inputs = json.loads(Path("out/manifest.json").read_text())["inputs"]
    return sorted(Path(source["path"]).name for sources in inputs.values() for source in sources)


def test_plot_summary_in_a_directory_is_an_input():
    write_dares_files(Path("in"), 2)
    assert run_aperture("in").tables["points"]["angle"].tolist() == [30, 60]
    for angle_count, expected_angles in [(5, [15, 30]), (8, [10, 20])]:
        Path("in/DAres.lhc.62.31_60.32.5.plot").write_text("row\n" * angle_count)
        assert run_aperture("in").tables["points"]["angle"].tolist() == expected_angles
    assert list_input_names() == sorted(path.name for path in Path("in").iterdir())


def test_unselected_dares_files_of_the_same_scan_are_inputs():
    for angle_count, expected_angles in [(2, [30, 60]), (5, [15, 30])]:
        write_dares_files(Path("in"), angle_count)
        Path("in/DAres.other.62.31_60.32.5.8").touch()
        assert run_aperture("in/DAres.*.[12]").tables["points"]["angle"].tolist() == expected_angles
    assert list_input_names() == sorted(path.name for path in Path("in").glob("DAres.lhc.*"))
