"""Reading logs through the file stage, as the vacuum study does."""

from pathlib import Path

import pytest

import lhcml_dist

ROWS = "".join(f"2018-06-20 12:{index}0:00,{index + 1}e-9\n" for index in range(6))
GAUGE_TABLE = f"time,VG.1.PR\n{ROWS}"


def run_vacuum(data, **overrides):
    return lhcml_dist.run("vacuum", "out", data=data, workers=0, report=False, **overrides).summary


def test_only_new_files_are_parsed_and_cached_notes_are_kept():
    Path("fill_1.csv").write_text(GAUGE_TABLE)
    Path("fill_2.csv").write_text(GAUGE_TABLE)
    first_summary = run_vacuum("fill_1.csv")
    assert "taken as UTC" in " ".join(first_summary["notes"])
    assert run_vacuum("fill_1.csv")["notes"] == first_summary["notes"]
    assert run_vacuum("fill_*.csv")["units"] == {"computed": 1, "reused": 1, "failed": 0}
    assert run_vacuum("fill_*.csv", timezone="Europe/Zurich")["units"]["reused"] == 0


def test_a_block_export_with_a_beam_mode_is_read():
    header = "Timestamp (UTC_TIME),Value\n"
    mode = f"VARIABLE: HX:BMODE\n\n{header}2018-06-20 12:00:00,STABLE\n\n"
    Path("export.csv").write_text(f"{mode}VARIABLE: VG.1.PR\n\n{header}{ROWS}")
    assert run_vacuum("export.csv", gauges="*")["traces"] == 1


def test_an_unreadable_file_is_set_aside():
    Path("fill_1.csv").write_text(GAUGE_TABLE)
    Path("fill_2.parquet").write_text("not Parquet")
    summary = run_vacuum("fill_*")
    assert summary["fills"] == 1
    assert [Path(entry["input"]).name for entry in summary["set_aside"]] == ["fill_2.parquet"]


@pytest.mark.parametrize("data", ["gauges.parquet", ["gauges.parquet", "beam.csv"]])
def test_an_error_names_the_unreadable_file(data):
    Path("gauges.parquet").write_text("not Parquet")
    Path("beam.csv").write_text(f"time,intensity\n{ROWS}")
    with pytest.raises(lhcml_dist.InputError, match=r"Cannot read .*gauges\.parquet"):
        run_vacuum(data)


def test_data_that_holds_only_the_labels_is_rejected():
    Path("labels.csv").write_text("fill,gauge,label\n1,VG.1.PR,1\n")
    with pytest.raises(lhcml_dist.InputError, match="no file of logged variables"):
        run_vacuum("labels.csv", labels="labels.csv")
