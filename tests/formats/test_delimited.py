"""Dialects of delimited text, including those that a parser could misread without an error."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist import InputError
from tests.support.table_files import NAMES, VALUES, get_columns, read_content, read_path

PLAIN_CSV = "t,energy,hits\n1.5,-2000.25,3\n0.125,5e-07,40\n-7.75,1234567.5,0\n"
DECIMAL_COMMA_CSV = PLAIN_CSV.replace(",", ";").replace(".", ",")
DIALECTS = {
    "clean": PLAIN_CSV,
    "semicolons and decimal commas": DECIMAL_COMMA_CSV,
    "thousands": DECIMAL_COMMA_CSV.replace("1234567", "1.234.567").replace("2000", "2.000"),
    "quoted thousands": PLAIN_CSV.replace("1234567.5", '"1,234,567.5"'),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "bars": PLAIN_CSV.replace(",", "|"),
    "aligned": "  " + PLAIN_CSV.replace(",", "    ").replace("\n", " \n  "),
    "spaces after commas": PLAIN_CSV.replace(",", ", "),
    "upper case": PLAIN_CSV.upper(),
    "windows": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "old mac": PLAIN_CSV.replace("\n", "\r"),
    "title": "Run 12, chamber 3\n\n" + PLAIN_CSV,
    "padded title and empty rows": "Export,,\n,,\n" + PLAIN_CSV + ",,\n\n",
    "excel hint": "sep=;\n" + DECIMAL_COMMA_CSV,
    "units": PLAIN_CSV.replace("hits\n", "hits\nns,GeV,-\n"),
    "comments": "# edited\n" + PLAIN_CSV.replace("40\n", "40\n# a, b, c\n# note\n"),
    "header in a comment": "# " + PLAIN_CSV.replace(",", " "),
    "trailing separator": PLAIN_CSV.replace("\n", ",\n"),
    "two files joined": PLAIN_CSV.replace("40\n", "40\nt,energy,hits\n"),
    "footer": PLAIN_CSV + "End of export\n",
    "typographic minus": PLAIN_CSV.replace("-", "\u2212"),
    "fortran": PLAIN_CSV.replace("5e-07", "5.0D-07"),
}


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M:%S", "%d %B %Y %H:%M:%S", "%a %b %d %H:%M:%S %Y"])
def test_timestamps_are_not_split_on_spaces(delimiter, time_format):
    starts = pd.date_range("2024-05-01 10:00", periods=3, freq="h")
    expected = pd.DataFrame({"start": starts, "end": starts + pd.Timedelta(seconds=5)})
    table = read_content(expected.to_csv(sep=delimiter, date_format=time_format, index=False))
    assert table.names == ["start", "end"]
    assert pd.to_datetime(table.frame["end"], format=time_format).tolist() == expected["end"].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "name,remark\nrun 1 a,ok 2 b\nrun 3 c,ok 4 d\n",
            {"name": ["run 1 a", "run 3 c"], "remark": ["ok 2 b", "ok 4 d"]},
        ),
        ("x y\n1,5 2\n3,5 4\n", {"x": [1.5, 3.5], "y": [2, 4]}),
        ("x;n\n1.125;2\n2.250;3\n", {"x": [1.125, 2.25], "n": [2, 3]}),
        ("x;y\n1.125;1.002,5\n2.250;3,5\n", {"x": [1125, 2250], "y": [1002.5, 3.5]}),
        ('x,y\n"1,125",2.5\n7,3.5\n', {"x": [1125, 7], "y": [2.5, 3.5]}),
        ("x,fault\n1,none\n2,spike\n3,None\n4,NA\n", {"x": [1, 2, 3, 4], "fault": ["none", "spike", "None", None]}),
        ("x fault\n1 none\n2 None\n3 NA\n", {"x": [1, 2, 3], "fault": [None, None, None]}),
        ("x fault\n1 None\n2 spike\nNone NA\n", {"x": [1, 2, None], "fault": ["None", "spike", None]}),
        ("x,charge\n1,+\n-,-\n", {"x": [1, None], "charge": ["+", "-"]}),
        ("x, flag\n1, true\n2, FALSE\n", {"x": [1, 2], "flag": [True, False]}),
        ("x,flag\n1,true\n2,\n3,false\n", {"x": [1, 2, 3], "flag": [True, None, False]}),
        ('x, label\n1, "a"\n2, "b"\n', {"x": [1, 2], "label": ["a", "b"]}),
        ("name x\nBPM#1 1\nBPM#2 2\n", {"name": ["BPM#1", "BPM#2"], "x": [1, 2]}),
        ('a b\n1 2 # first\n# say "no\n3 4\n5 6 #last\nEnd of the export\n', {"a": [1, 3, 5], "b": [2, 4, 6]}),
        ("# id,x\n#11,1.5\n12,2.5\n", {"id": [12], "x": [2.5]}),
        ("# note\n" * 300 + "a,b\n1,2\n", {"a": [1], "b": [2]}),
        ("t,x\n1529575200000000001,1\n# a,b\n", {"t": [1529575200000000001], "x": [1]}),
        ('a,b\n1,x\n2,"two\nlines"\n', {"a": [1, 2], "b": ["x", "two\nlines"]}),
        ("my title\n1 2 3\n4 5 6\n", {"x0": [1, 4], "x1": [2, 5], "x2": [3, 6]}),
        ("start time\n2024-05-01 10:00:00\n", {"start time": [pd.Timestamp("2024-05-01 10:00")]}),
        ("a,b\nnone,None\nnone,None\n", {"a": ["none", "none"], "b": [None, None]}),
        ('* X NAME\n$ %d %s\n1 "a b"\n2 ""\n', {"X": [1, 2], "NAME": ["a b", ""]}),
        ("name,x\nname,1\nname,x\nb,2\n", {"name": ["name", "b"], "x": [1, 2]}),
    ],
)
def test_cells_keep_their_values(text, expected):
    assert get_columns(read_content(text)) == expected


def test_padded_booleans_are_numeric():
    np.testing.assert_array_equal(
        read_content("x, flag\n1, true\n2, \n3, false\n").numbers(["flag"]).T, [[1, np.nan, 0]]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1.125;2,5\n2.250;3,5\n", "column 'x', '1.125' may have a decimal point or a thousands separator"),
        ("x;y\n2,5;1\n1.125;2\n", "column 'x', '1.125' may have"),
        ("x\ty\n1,125\t2.5\n", "column 'x', '1,125' may have a decimal comma"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "line 3, '4 5', has 2 values instead of 3"),
        ("a b c\n\n1 2 3\n# note\n4 5 6\n7 8 9 10\n", "line 6, .* has 4 values instead of 3"),
        ("a b c\n" + "1 2 3\n" * 300_000 + "4 5", "line 300002"),
        ("a b c\n1 2 x\n3 4 y\n5 6\n", "line 4"),
        ('* S X NAME\n$ %le %le %s\n1 2 "A"\n2 "B C"\n', "row 2 has too few values"),
        ("a,b\n\n1,2\n\n3,4\n5", "line 6"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w', "line 3, .* quote that is never closed"),
        ('a,b\nx,1\n"y,2\nz,3\n', "line 3"),
        ("x,label\n1,1.5,a\n2,2.5,b\n", "header has 2 names but its rows have 3 values"),
    ],
    ids=lambda value: value[:30],
)
def test_ambiguous_or_damaged_rows_are_rejected(text, message):
    with pytest.raises(InputError, match=message):
        read_content(text)


@pytest.mark.parametrize("delimiter", [",", " "])
def test_comments_that_look_like_rows_are_noted(delimiter):
    table = read_content("id,x,y\n#11,1.5,2\n13,3.5,4\n# not,a,row\n#12,2.5,3\n14,4.5,5\n".replace(",", delimiter))
    assert table.frame["id"].tolist() == [13, 14]
    (note,) = table.notes
    assert "2 comment lines that look like rows: '#11" in note


@pytest.mark.parametrize(
    "text", ["a,b", "a,b\n", "a;b\r\n\r\n", "a b\n", "# a b\n", "a,b\n# none yet\n", "a b\n# none\n"]
)
def test_header_without_rows_is_an_empty_table(text):
    table = read_content(text)
    assert (table.names, table.numbers(["a", "b"]).shape) == (["a", "b"], (0, 2))


@pytest.mark.parametrize("text", ["id,x\n1,1.5\n#a2,2.5\n3,3.5\n", "* ID X\n$ %d %le\n1 1.5\n#a2 2.5\n3 3.5\n"])
def test_commented_row_with_a_text_cell_is_noted(text):
    (note,) = read_content(text).notes
    assert "1 comment lines that look like rows: '#a2" in note


@pytest.mark.parametrize("footer", ["", "# end\n"])
def test_timestamps_in_a_space_separated_table_keep_their_names(footer):
    rows = "".join(f"2024-05-01 10:00:0{second} 1.5 2024-05-02 11:00:00\n" for second in (0, 1))
    table = read_content(f"start x end\n{rows}{footer}")
    assert not table.notes
    assert get_columns(table) == {
        "start": ["2024-05-01 10:00:00", "2024-05-01 10:00:01"],
        "x": [1.5, 1.5],
        "end": ["2024-05-02 11:00:00"] * 2,
    }


@pytest.mark.parametrize("dialect", DIALECTS)
def test_text_dialects_give_the_same_values(dialect):
    Path("t.csv").write_bytes(DIALECTS[dialect].encode())
    np.testing.assert_array_equal(read_path("t.csv").numbers(NAMES), VALUES)


@given(
    st.integers(0, 10**6),
    st.integers(1, 5),
    st.integers(3, 300),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", "."), (" ", "."), ("|", ".")]),
    st.sampled_from(["", "Some title\n", "Run 7: all channels\n\n"]),
)
def test_any_dialect_gives_the_same_numbers(tmp_path_factory, seed, columns, rows, dialect, title):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(-8, 8, columns)).add_prefix("c")
    path = tmp_path_factory.getbasetemp() / "dialect.txt"
    path.write_text(title + frame.to_csv(sep=dialect[0], decimal=dialect[1], index=False))
    np.testing.assert_array_equal(read_path(path).numbers(list(frame)), frame)


@given(st.text('0123456789.,;-e \t\n\n"#ab', max_size=80))
def test_any_text_is_read_or_rejected(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_text(text)
    try:
        assert len(read_path(path).frame) <= text.count("\n") + 1
    except InputError as error:
        assert isinstance(error.__cause__, ValueError | None)  # noqa: PT017


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("last_row", ["", "3", "3,4"])
@pytest.mark.parametrize("null_count", [100, 140_000])
def test_trailing_null_bytes_are_reported_by_line_number(delimiter, last_row, null_count):
    content = "a,b\n" + "1,2\n" * 70_000 + last_row + "\0" * null_count
    with pytest.raises(InputError, match="line 70002 contains null bytes") as error:
        read_content(content.replace(",", delimiter))
    assert "\0" not in str(error.value)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_last_line_over_the_csv_field_limit_is_an_invalid_row():
    with pytest.raises(InputError, match=r"line 70002, 'x{60}', has 1 values instead of 2"):
        read_content("a,b\n" + "1,2\n" * 70_000 + "x" * 140_000)
