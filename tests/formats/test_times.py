"""Time zones and units, against instants computed by the standard library."""

from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

from lhcml_dist import InputError
from lhcml_dist.formats.tables import find_tables
from lhcml_dist.formats.times import convert_to_nanoseconds
from lhcml_dist.studies.lar.events import read_events
from lhcml_dist.studies.lar.intervals import read_intervals
from lhcml_dist.studies.lar.layout import Layout

INSTANT = int(datetime(2018, 6, 20, 10, tzinfo=UTC).timestamp()) * 10**9
ZONED_TIMES = [
    "2018-06-20 12:00:00 GMT+02:00",
    "2018-06-20 12:00 UTC+2",
    "2018-06-20 04:30:00 GMT-0530",
    "2018-06-20T10:00:00.000Z",
    "20180620T100000Z",
    "2018-06-20 10:00:00 UTC",
    "2018-06-20 12:00:00+02",
    "2018-06-20 12:00:00 CEST",
    "2018-06-20 11:00:00 CET",
    "2018-06-20 12:00:00 +0200 CEST",
    "2018-06-20 12:00:00 Europe/Zurich",
    "2018-06-20T12:00+02:00[Europe/Zurich]",
    "20.06.2018 12:00:00,0 MESZ",
    "6/20/2018 1:00 PM +03:00",
    "Wed Jun 20 12:00:00 CEST 2018",
    "2018-06-20T12+02",
    "2018-06-20 10:00:00z",
    "2018-06-20 12:00:00 gmt+2",
    "2018-06-20 12:00:00  (CEST)",
    "2018/06/20 1:00:00 pm (UTC+03:00)",
    "Wed 20/06/2018 12:00 CEST",
    "Wed Jun 20 2018 12:00:00 GMT+0200 (Central European Summer Time)",
]


@pytest.mark.parametrize("text", ZONED_TIMES)
def test_zone_in_the_value_overrides_the_setting(text):
    assert convert_to_nanoseconds(pd.Series([text]), "t", "Asia/Tokyo", notes := []).tolist() == [INSTANT]
    assert not notes


@pytest.mark.parametrize(("zone", "local_time"), [("UTC", "10:00"), ("Europe/Zurich", "12:00"), ("CET", "12:00")])
def test_mixed_offsets_and_times_without_a_zone(zone, local_time):
    column = pd.Series([f"2018-06-20 {local_time}", *ZONED_TIMES[:12]], index=range(13, 0, -1))
    assert set(convert_to_nanoseconds(column, "t", zone, notes := [])) == {INSTANT}
    assert len(notes) == (zone == "UTC")


@pytest.mark.parametrize(
    ("heading", "value"),
    [
        ("time (CEST)", "2018-06-20 12:00"),
        ("time (UTC+2)", "2018-06-20 12:00"),
        ("time (+02:00)", "2018-06-20 12:00"),
        ("time (America/Chicago)", "2018-06-20 05:00"),
        ("Date/Time (UTC)", "2018-06-20 10:00"),
        ("Timestamp (UTC_TIME)", "2018-06-20 10:00"),
        ("time [h]", INSTANT / 3.6e12),
        ("time", INSTANT // 10**6),
    ],
)
def test_zone_or_unit_in_the_heading(heading, value):
    assert convert_to_nanoseconds(pd.Series([value], name=heading), "t", "UTC", notes := []).tolist() == [INSTANT]
    assert not notes


def test_relative_times_in_milliseconds():
    assert convert_to_nanoseconds(pd.Series([0, 1.5], name="time (ms)"), "t").tolist() == [0, 1_500_000]


def test_repeated_hour_with_the_newest_row_first():
    column = pd.Series([f"2018-10-28 {time}" for time in ("03:30", "02:10", "02:30", "01:30")])
    minutes = convert_to_nanoseconds(column, "t", "Europe/Zurich") // 60_000_000_000
    assert (minutes - minutes[-1]).tolist() == [180, 100, 60, 0]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["2018-06-20 12:00 CST"], "'2018-06-20 12:00 CST' is not a time"),
        (["2018-06-20 12:00 Europe/Nowhere"], "'Europe/Nowhere' is not a time zone"),
        (["2018-06-20 10:00", "01/02/2018 10:00"], "day could come first"),
        (["01/02/18 10:00:00.1234"], "is not a time"),
        (["Mon 01/02/2018 10:00"], "day could come first"),
        (["10:00:00 01/02/2018"], "day could come first"),
        (["10:00:00+0200"], "is not a time"),
        ([20180620, 20180621], "a date without separators"),
        ([5e10], "too large"),
    ],
)
def test_ambiguous_times_are_rejected(values, message):
    with pytest.raises(InputError, match=message):
        convert_to_nanoseconds(pd.Series(values, name="time"), "t")


def test_calorimeter_events_and_intervals_note_times_without_a_zone():
    Path("events.csv").write_text("time,q\n2018-06-20 10:00:00,1\n2018-06-20 10:00:01,2\n")
    Path("bursts.csv").write_text("start,end\n2018-06-20 10:00:00,2018-06-20 10:00:05\n")
    layout = Layout({}, None, (), "UTC")
    assert "taken as UTC" in " ".join(read_events(find_tables("data", "events.csv")[0], layout).notes)
    intervals = read_intervals(find_tables("bursts", "bursts.csv"), layout, notes := [])
    assert intervals.tolist() == [[INSTANT, INSTANT + 5 * 10**9 + 1]]
    assert "taken as UTC" in " ".join(notes)
