"""ROOT branch types, read whole and in chunks, and list columns in ROOT and Parquet."""

from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet
import pytest
import uproot

from lhcml_dist import InputError
from lhcml_dist.formats import chunks
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import read_table

BRANCHES = Source("branches", Path(__file__).parents[1] / "data" / "branches.root")
INDEX = np.arange(5)
# As in data/write_branches.C
MEMBERS = {
    "energy": 10 * INDEX,
    "position.x": INDEX + 0.5,
    "position.layer": INDEX,
    "muon.pt": 20 + INDEX,
    "muon.vertex.z": -INDEX,
    "electron.pt": 30 + INDEX,
    "electron.vertex.track_count": 3 * INDEX,
}


def read_in_chunks(source, names, explode_lists=False):
    return np.vstack([table.numbers(names) for table in chunks.read_chunks(source, lambda _: (names, explode_lists))])


@pytest.fixture(params=["whole", "selected", "chunked"])
def read_numbers(request, monkeypatch):
    monkeypatch.setattr(chunks, "_ROOT_CHUNK_SIZE", "20 B")
    if request.param == "chunked":
        return read_in_chunks
    return lambda source, names: read_table(source, names if request.param == "selected" else None).numbers(names)


def write_rntuple(columns):
    with uproot.recreate("t.root") as file:
        file.mkrntuple("Events", ak.Array(columns))
    return Source("t", Path("t.root"))


def test_leaf_lists_and_members_of_split_classes(read_numbers):
    np.testing.assert_array_equal(read_numbers(BRANCHES, list(MEMBERS)).T, list(MEMBERS.values()))


@pytest.mark.parametrize(
    ("name", "placeholder"), [("momentum", "object"), ("muon.hits", "list"), ("position.covariance", "list")]
)
def test_error_names_the_non_scalar_branch(read_numbers, name, placeholder):
    with pytest.raises(InputError, match=f"'{name}' holds 'an? {placeholder} in each event'"):
        read_numbers(BRANCHES, ["energy", name])


def test_unread_branches_are_noted():
    assert "position.covariance, muon.hits" in read_table(BRANCHES).notes[0]
    assert read_table(BRANCHES, ["trigger"]).frame["trigger"].tolist() == ["jet", "muon", "jet", "muon", "jet"]


def test_optional_fields_and_unused_records(read_numbers):
    vertex = [{"chi2": 0.5 * count, "tracks": [1] * count} for count in range(3)]
    source = write_rntuple({"count": [7, None, 9], "flag": [None, True, False], "vertex": vertex, "any": [1, "a", 2]})
    expected = [[7, np.nan, 9], [np.nan, 1, 0], [0, 0.5, 1]]
    np.testing.assert_array_equal(read_numbers(source, ["count", "flag", "vertex.chi2"]).T, expected)


@pytest.mark.parametrize("suffix", ["root", "parquet"])
def test_exploded_lists_keep_every_event(suffix):
    columns = {"event": [1, 2, None, 4], "q": [[5, None], [], [6], None], "other": [[1], [1], [1], [1]]}
    write_rntuple(columns)
    pyarrow.parquet.write_table(pyarrow.table(columns), "t.parquet")
    source = Source("t", Path(f"t.{suffix}"))
    expected = [[1, 1, 2, np.nan, 4], [5, np.nan, np.nan, 6, np.nan]]
    np.testing.assert_array_equal(read_in_chunks(source, ["event", "q"], explode_lists=True).T, expected)
    with pytest.raises(InputError, match="'q' and 'other' differ in length"):
        read_in_chunks(source, ["q", "other"], explode_lists=True)


def test_parquet_lists_of_fixed_size():
    lists = pyarrow.FixedSizeListArray.from_arrays(pyarrow.array([1, 2, 3, 4]), 2)
    pyarrow.parquet.write_table(pyarrow.table({"event": [7, 8], "q": lists}), "t.parquet")
    source = Source("t", Path("t.parquet"))
    assert read_in_chunks(source, ["event", "q"], explode_lists=True).T.tolist() == [[7, 7, 8, 8], [1, 2, 3, 4]]
    with pytest.raises(InputError, match="'q' holds 'a list in each event'"):
        read_table(source).numbers(["q"])


def test_error_names_the_damaged_branch(read_numbers):
    with uproot.recreate("t.root") as file:
        file.mktree("Events", {"a": "f8", "b": "f8"}).extend({"a": np.zeros(1000), "b": np.zeros(1000)})
    with uproot.open("t.root") as file:
        key = file["Events/b"].basket_key(0)
    with Path("t.root").open("r+b") as file:
        file.seek(key.fSeekKey + key.fKeylen + 12)
        file.write(b"\xff" * 8)
    with pytest.raises(InputError, match="branch 'b'"):
        read_numbers(Source("t", Path("t.root")), ["a", "b"])


def test_root_files_without_a_tree_or_without_events():
    with uproot.recreate("histograms.root") as file:
        file["pt"] = np.histogram([1.0, 2.0])
    with pytest.raises(InputError, match=r"no TTree or RNTuple, and holds pt \(TH1D\)"):
        read_table(Source("t", Path("histograms.root")))
    with uproot.recreate("empty.root") as file:
        file.mktree("Events", {"a": "f8"})
    assert read_table(Source("t", Path("empty.root"))).numbers(["a"]).shape == (0, 1)
