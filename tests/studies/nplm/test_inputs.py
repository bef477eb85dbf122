from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist import InputError
from tests.support.nplm import (
    SMALL_MODEL,
    draw_weighted_events,
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,c\n1,2\n", "no column 'b'"),
        ("a,b\n1,2\n3,oops\n5,6\n", "'oops' in row 2"),
        ("a,b\n#DIV/0!,2\n3,4\n5,6\n", "'#DIV/0!' in row 1"),
        ("a,b\n1,2\n3,\n", "column 'b' has no value (NaN) in row 2"),
        ("a,b\n1,2\nnan,nan\n", "column 'a' has no value (NaN) in row 2"),
        ("a,b\n1,2\n-inf,4\n", "column 'a' has an infinite value in row 2"),
        ("a,b\n1,2\n3,4\n5", "line 4"),
        ("a,b,b\n1,2,3\n", "more than one column called b"),
        ("a;b\n1,234;2,345\n", "decimal comma or a thousands separator"),
        ("1.5,2,3\n4.5,5,6\n", "has 3 columns and the reference has 2"),
        ("\0\1\2\3\xff" * 51, "not text"),
    ],
)
def test_an_invalid_batch_is_refused_with_its_file_and_cause(capture_error, text, cause):
    Path("runs/bad.csv").write_bytes(text.encode("latin-1"))
    message = capture_error()
    assert "bad.csv" in message
    assert cause in message


def test_an_invalid_value_leaves_the_previous_results_in_place(run_job):
    summary, _ = run_job()
    Path("runs/bad.csv").write_text("a,b\n1,2\n3,\n")
    with pytest.raises(InputError, match="NaN"):
        run_job()
    assert lhcml_dist.load("out").summary == summary


def test_dropped_rows_and_columns_are_reported(run_job):
    Path("batch.csv").write_text("a,b\n1,2\nnan,3\n0,1\n,\n")
    reference = Path("reference.csv").read_text().splitlines()
    Path("reference.csv").write_text("\n".join(f"{index or 'Event'},{line}" for index, line in enumerate(reference)))
    summary, tables = run_job(data="batch.csv", invalid="drop")
    assert tables["tests"]["size"].item() == 2
    for fragment in ("left out Event", "an empty row", "dropped 1 of 3 rows"):
        assert fragment in " ".join(summary["notes"])


def test_negative_weights_of_a_batch_are_refused(rng):
    with pytest.raises(lhcml_dist.InputError, match="negative weights"):
        lhcml_dist.run(
            "nplm",
            reference=draw_weighted_events(rng, 900),
            data=-draw_weighted_events(rng, 50),
            weights="w",
            **SMALL_MODEL,
        )


def test_zero_byte_files_and_batches_without_a_valid_row_are_empty(run_job):
    contents = dict.fromkeys(["zero.h5", "zero.npy", "zero.parquet", "zero.root"], "") | {"nan.csv": "a,b\n1,\n,2\n"}
    for name, text in contents.items():
        Path("runs", name).write_text(text)
    summary, _ = run_job(invalid="drop")
    assert {entry["input"] for entry in summary["set_aside"]} == set(contents)
    assert any("dropped 2 of 2 rows" in note for note in summary["notes"])
    summary, _ = run_job(invalid="drop", expected=100)
    assert set(summary["flagged"]) == {*contents, "shifted.csv"}


@pytest.mark.parametrize(
    "identifiers",
    [
        ["run", "luminosityBlock", "event", "bunchCrossing", "orbitNumber", "LS", "bx"],
        ["EventInfoAuxDyn.runNumber", "eventNumber", "lumiBlock", "bcid", "mcChannelNumber", "timeStamp"],
        ["RUNNUMBER", "EVENTNUMBER", "BUNCHCROSSING_ID", "GpsTime", "HLT1TCK", "nCandidate", "EventInSequence"],
        ["fill", "orbit", "bxNumber", "lumiBlockN", "mcRunNumber", "extendedLevel1ID", "ODIN_RunNumber", "rdfentry_"],
    ],
    ids=["CMS", "ATLAS", "LHCb", "ntuples"],
)
def test_identifier_columns_are_excluded_and_listed(rng, identifiers):
    def draw_events(size, first_id):
        features = pd.DataFrame(rng.normal(size=(size, 3)), columns=["pt", "eventShape", "Lb"])
        return features.assign(**{name: first_id + np.arange(size) for name in identifiers})

    summary, _ = lhcml_dist.run(
        "nplm", reference=draw_events(5000, 0), data=draw_events(100, 10**6), toys=100, **SMALL_MODEL
    )
    assert (summary["columns"], summary["flagged"]) == (["pt", "eventShape", "Lb"], [])
    assert all(name in summary["notes"][0] for name in identifiers)
