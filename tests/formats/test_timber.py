"""Logged variables in Timber, NXCALS and plain layouts."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from lhcml_dist import InputError
from lhcml_dist.formats.tables import find_tables
from lhcml_dist.formats.timber import read_variables
from lhcml_dist.formats.times import convert_to_nanoseconds

START = pd.Timestamp("2018-06-21 10:00:00", tz="UTC").value
TIMES, VALUES = START + np.array([0, 1_500_000_000, 61_000_000_000]), [1.5e-9, 2.5e-9, 4.5e-8]
ROWS = "2018-06-21 10:00:00.000,1.5E-9\n2018-06-21 10:00:01.500,2.5E-9\n2018-06-21 10:01:01.000,4.5E-8\n"
BLOCKS = (
    f"VARIABLE: VGI.1.PR\n\nTimestamp (UTC_TIME),Value\n{ROWS}2018-06-21 10:02:00.000,\n\n"
    "VARIABLE: HX:BMODE\n\nTimestamp (UTC_TIME),Value\n2018-06-21 10:00:00.000,STABLE\n\n"
    "VARIABLE: BQM:LENGTHS\n\nTimestamp (UTC_TIME),Array Values\n2018-06-21 10:00:00.000,1,2,3\n\n"
    "VARIABLE: EMPTY\n\nTimestamp (UTC_TIME),Value\n"
)
EXPORT_LAYOUTS = {
    "blocks": BLOCKS,
    "blocks in local time": BLOCKS.replace("UTC", "LOCAL").replace(" 10:", " 12:"),
    "blocks from a spreadsheet": "\ufeff" + BLOCKS.replace(",", ";").replace(".5E", ",5E").replace("\n", "\r\n"),
    "wide": "Timestamp (UNIX_TIME),other,VGI.1.PR\n"
    + "".join(f"{t // 1000},,{v}\n{t // 1000 + 5},7,\n" for t, v in zip(TIMES, VALUES, strict=True)),
    "day first": "time,VGI.1.PR\n" + ROWS.replace("2018-06-21", "21/06/2018"),
    "month first": "Time,VGI.1.PR\n" + ROWS.replace("2018-06-21", "6/21/2018"),
    "offset": "time,VGI.1.PR\n" + ROWS.replace(" 10:", "T12:").replace(",", "+02:00,"),
    "date and time": "Date,Time,VGI.1.PR\n" + ROWS.replace(" ", ","),
    "time and date": "Time (UTC),Date,VGI.1.PR\n" + ROWS.replace("2018-06-21 ", "").replace(",", ",2018-06-21,"),
    "zone of the date": "Date (CEST),Time,VGI.1.PR\n" + ROWS.replace(" 10:", ",12:"),
    "long with an empty variable": "time,value,variable\n"
    + ROWS.replace("\n", ",VGI.1.PR\n")
    + "2018-06-21 10:00:00.000,STABLE,HX:BMODE\n2018-06-21 10:00:00.000,,EMPTY\n",
    "no-break spaces": BLOCKS.replace("VARIABLE: ", "VARIABLE:\u00a0"),
    "row of totals": f"time,VGI.1.PR\n{ROWS}Total,4.9E-8\n",
    "long by device": "time,value,device\n"
    + ROWS.replace("\n", ",VGI.1.PR\n")
    + ROWS.replace("9\n", "7\n").replace("\n", ",B\n"),
    "long": "time,pressure,gauge\n" + ROWS.replace("\n", ",VGI.1.PR\n"),
}


def read_export(name):
    return read_variables(find_tables("data", name)[0], "UTC", [])


def assert_gauge_readings(name):
    series = read_export(name)["VGI.1.PR"]
    assert (series.time.tolist(), series.value.tolist()) == (TIMES.tolist(), VALUES)


@pytest.mark.parametrize("layout", EXPORT_LAYOUTS)
def test_text_exports(layout):
    Path("t.csv").write_bytes(EXPORT_LAYOUTS[layout].encode())
    assert_gauge_readings("t.csv")


VECTOR_ROWS = "2018-06-21 10:00:00.000,1.0,2.0,3.0\n2018-06-21 10:00:01.000,1.0,2.0\n"


@pytest.mark.parametrize("header", ["Timestamp (UTC_TIME),Value\n", "Timestamp (UTC_TIME),Value,,\n", ""])
def test_vector_variable_without_its_heading_is_skipped(header):
    rows = VECTOR_ROWS.replace("2.0\n", "2.0,\n") if ",," in header else VECTOR_ROWS
    Path("t.csv").write_text(f"VARIABLE: BLM.1:SPECTRUM\n\n{header}{rows}\n{BLOCKS}")
    variables = read_variables(find_tables("data", "t.csv")[0], "UTC", notes := [])
    assert list(variables) == ["VGI.1.PR", "HX:BMODE"]
    assert "left out BLM.1:SPECTRUM" in notes[0]
    assert_gauge_readings("t.csv")


def test_vector_variable_that_mostly_has_one_element_is_skipped():
    Path("t.csv").write_text(f"{BLOCKS}{ROWS}2018-06-21 10:02:00.000,1.0,2.0,3.0\n")
    assert list(read_export("t.csv")) == ["VGI.1.PR", "HX:BMODE"]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_nxcals_metadata_is_not_a_signal(name):
    variable = "LHC.BCTDC.A6R4.B1:BEAM_INTENSITY"
    columns = {"nxcals_value": VALUES, "nxcals_entity_id": 52034, "nxcals_timestamp": TIMES, "quality": 1, "fill": 6800}
    frame = pd.DataFrame({**columns, "nxcals_variable_name": variable})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    values = {name: series.value.tolist() for name, series in read_export(name).items()}
    assert values == {variable: VALUES, "fill": [6800] * 3}


def test_nxcals_metadata_is_not_a_signal_in_a_wide_table():
    Path("t.csv").write_text(f"timestamp,nxcals_variable_id,system_id,acqStamp,cyclestamp,p\n{START},7,2,1,1,1.5\n")
    assert list(read_export("t.csv")) == ["p"]


def test_row_of_units_gives_the_unit_of_time():
    Path("t.csv").write_text("time,p\n[ms],[mbar]\n0,1\n10,2\n")
    assert read_export("t.csv")["p"].time.tolist() == [0, 10_000_000]


def test_readings_that_share_a_time_are_noted():
    Path("t.csv").write_text("time,p\n" + "".join(f"2018-06-21 10:00,{value}\n" for value in (1, 2, 3)))
    variables = read_variables(find_tables("data", "t.csv")[0], "UTC", notes := [])
    assert variables["p"].value.tolist() == [3]
    assert "2 readings of p were replaced" in notes[-1]


def test_binary_exports_and_frames():
    frame = pd.DataFrame({"VGI.1.PR": VALUES, "vector": [{"elements": [1, 2]}] * 3}, TIMES)
    frame.to_parquet("t.parquet")
    with h5py.File("t.h5", "w") as file:
        file["VGI.1.PR!t_stamps"], file["VGI.1.PR!values"] = TIMES / 1e9, np.reshape(VALUES, (3, 1))
    for name in ("t.parquet", "t.h5", frame.set_axis(pd.to_datetime(TIMES))):
        assert_gauge_readings(name)


def test_repeated_hour_is_resolved_by_row_order():
    times = pd.Series(
        [f"2018-10-28 {time}" for time in ("01:50", "02:30", "02:10", "03:05")], name="Timestamp (LOCAL_TIME)"
    )
    assert (np.diff(convert_to_nanoseconds(times, "t")) // 60_000_000_000).tolist() == [40, 40, 55]
    with pytest.raises(InputError, match="clocks change"):
        convert_to_nanoseconds(times[:2], "t")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,p\n01/02/2018 10:00,1\n", "day could come first"),
        ("time,p\nnoon,1\n", "not a time"),
        ("time,p\n43272.41,1\n43272.42,2\n", "count of days"),
        ("time;HX:FILLN\n1;6.801\n", "a fill number is an integer"),
        (BLOCKS.replace("VARIABLE: HX", "HX"), "VGI.1.PR has a second header"),
        ("a,b\n1,2\n", "no column of times"),
        ("nxcals_timestamp,nxcals_entity_id,nxcals_value\n1,7,1\n2,8,1\n", "several values of 'nxcals_entity_id'"),
        (BLOCKS + "2018-06-21 10:00:00,1\n" * 3 + "2018-06-21 10:00:01,1,2\n", "variable EMPTY: line 25"),
        (BLOCKS.replace("2.5E-9", "off"), "variable VGI.1.PR.*'off'"),
    ],
)
def test_ambiguous_exports_are_rejected(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_export("t.csv")
