"""Property tests: each parser reads a corrupted file or raises InputError, and each writer round-trips."""

from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lhcml_dist import InputError
from lhcml_dist.formats import good_runs, kicks, measured_optics, timber, yaml_text
from lhcml_dist.formats.numerals import parse_column
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import read_table
from lhcml_dist.formats.tfs import write_tfs
from lhcml_dist.formats.times import convert_to_nanoseconds
from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.studies.aperture.reading import read_rows
from lhcml_dist.studies.optics.ring import read_ring

shared_directory = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=settings().max_examples // 2
)


def read_apertures(source):
    return read_rows(source, [], "dassimp", "alost1")


def read_logged_variables(source):
    return timber.read_variables(source, "UTC", [])


SAMPLES = {
    "table.csv": (read_table, 'Run 7\nname;a;b\n"x y";1,5;2\nz;-3e2;\n'),
    "kick.linx": (
        kicks.read_harmonics,
        '@ Q1 %le 0.3\n* NAME S TUNEX AMPX\n$ %s %le %le %le\n "A" 1 0.3 2\n B 2 0.31 3\n',
    ),
    "kick.sdds": (kicks.read_turns, "#SDDSASCIIFORMAT v1\n0 A 1 0.1 0.2 0.3\n0 B 2 0.1 0.4 0.3\n1 A 1 0.5 0.2 0.1\n"),
    "phase_x.tfs": (
        lambda source: measured_optics.read_measurement(source, pd.Index(["A"]), []),
        "* NAME NAME2 PHASEX ERRPHASEX\n$ %s %s %le %le\n A B 0.1 0.01\n B C 0.2 0.01\n",
    ),
    "twiss.dat": (
        lambda source: read_ring(source, []),
        "@ Q1 %le 0.3\n@ Q2 %le 0.2\n* NAME S K1L BETX BETY ALFX ALFY MUX MUY\n$ %s %le %le %le %le %le %le %le %le\n"
        " BPM1 0 0 9 8 1 -1 0 0\n Q1 3 0.1 7 9 1 -1 0.1 0.1\n",
    ),
    "da.tfs": (read_apertures, "* SEED ANGLE ALOST1 ALOST2\n$ %d %le %le %le\n 1 15 -12.5 12\n 2 15 11 11\n"),
    "DAres.s.62.31_60.32.5.1": (read_apertures, " s1s62.31_60.32 2 12 14.7 15 2 16\n s2s62.31_60.32 2 12 0 0 2 16\n"),
    "DA.out": (read_apertures, "15.4 13.9 0.4 0.4 0.03 1000 1142\n15.1 13.7 0.3 0.3 0.03 1100 1243\n"),
    "DAsurv.out": (read_apertures, "30 0 0\n30 2 1000\n30 3 20\n60 2 1000\n60 3 400\n"),
    "blocks.csv": (
        read_logged_variables,
        "VARIABLE: A\n\nTimestamp (LOCAL_TIME),Value\n2018-10-28 01:30:00.5,1\n2018-10-28 03:31:00,2\n",
    ),
    "wide.csv": (read_logged_variables, "time,A,HX:BMODE\n1500000000,1,RAMP\n1500000001.5,,\n1500000002,3,FLATTOP\n"),
    "grl.xml": (
        lambda source: good_runs.read_good_runs([source]),
        '<a><LumiBlockCollection><Run>7</Run><LBRange Start="1" End="9"/></LumiBlockCollection></a>',
    ),
    "job.yaml": (
        lambda source: load_job(source.path, {}),
        "study: nplm\nreference: [a.csv, 7]\ndata: b\nsigma: [1, 2e0]\nworkers: 2\n",
    ),
}
INSERTIONS = [
    *"\n\r\t ,;.\"'#*$@%-:[]{}0\x00\ufeff\u00e9",
    "",
    "nan",
    "inf",
    "1e999",
    "9" * 25,
    "null",
    "\n\n",
    "%le",
    "NAME",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 0, 1, 1, 3, 10, 999]), st.sampled_from(INSERTIONS)), max_size=4
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SAMPLES)
@shared_directory
@given(edits=EDITS)
def test_damaged_file_is_read_or_rejected(name, edits):
    read, text = SAMPLES[name]
    for position, length, insertion in edits:
        offset = int(position * len(text))
        text = text[:offset] + insertion + text[offset + length :]
    Path(name).write_text(text, encoding="utf-8", newline="")
    with suppress(InputError) if edits else nullcontext():
        assert read(Source(name, Path(name).absolute())) is not None


@pytest.mark.parametrize("name", [name for name in SAMPLES if name not in ("grl.xml", "job.yaml")])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("ascii", "\r")])
def test_result_is_independent_of_encoding_and_blank_lines(name, encoding, newline):
    read, text = SAMPLES[name]
    source = Source(name, Path(name).absolute())
    source.path.write_text(text)
    expected = read(source)
    source.path.write_text(f"{text}\n\n", encoding=encoding, newline=newline)
    assert repr(read(source)) == repr(expected)


@shared_directory
@given(
    st.lists(
        st.tuples(
            st.from_regex(r"[A-Z][\w.#$]{0,9}", fullmatch=True, alphabet=st.characters(max_codepoint=127)),
            st.floats(-1e30, 1e30),
        ),
        min_size=1,
    )
)
def test_tfs_round_trip(rows):
    write_tfs(Path("t.tfs"), pd.DataFrame(rows, columns=["name", "value"]), {"Q1": 0.31, "TITLE": "a b"})
    table = read_table(Source("t", Path("t.tfs")))
    assert (table.header, table.frame["NAME"].tolist()) == ({"Q1": 0.31, "TITLE": "a b"}, [name for name, _ in rows])
    np.testing.assert_allclose(table.frame["VALUE"], [value for _, value in rows], rtol=1e-10, atol=1e-300)


@given(st.dictionaries(st.integers(1, 999_999), st.frozensets(st.integers(1, 40), min_size=1), min_size=1, max_size=4))
@shared_directory
def test_good_run_list_round_trip(runs):
    Path("grl.xml").write_text(good_runs.format_good_runs_xml(runs, "a <b>"))
    assert good_runs.read_good_runs([Source("grl", Path("grl.xml"))]) == runs


@given(
    st.datetimes(pd.Timestamp("2001-01-01"), pd.Timestamp("2040-01-01")),
    st.sampled_from(
        [
            "%Y-%m-%d %H:%M:%S.%f",
            "%Y-%m-%dT%H:%M:%S,%fZ",
            "%d.%m.%Y %H:%M:%S.%f",
            "%Y_%m_%d@%H_%M_%S_%f",
            "%d %b %Y %H:%M:%S.%f",
        ]
    ),
)
def test_time_formats_round_trip(timestamp, time_format):
    assert (
        convert_to_nanoseconds(pd.Series([timestamp.strftime(time_format)]), "here")[0]
        == pd.Timestamp(timestamp).as_unit("ns").value
    )


@given(st.floats(-1e9, 1e9), st.sampled_from([(".", ""), (".", ","), (",", "."), (",", " "), (".", "'")]))
def test_number_formats_round_trip(value, marks):
    text = f"{value:,.2f}".translate({ord("."): marks[0], ord(","): marks[1]})
    assert parse_column(pd.Series([text]), None)[0] == pytest.approx(value, abs=0.0051)


@given(st.dictionaries(st.text("ab_", min_size=1), st.text("ab :#*'\"\n1.e-") | st.lists(st.floats(allow_nan=False))))
def test_yaml_round_trip(keys):
    assert yaml_text.parse_yaml(yaml_text.dump_yaml(keys), "here") == keys
