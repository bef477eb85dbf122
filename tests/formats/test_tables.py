"""Finding, reading and joining tables."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
import zarr

from lhcml_dist.errors import EmptyFileError, InputError
from lhcml_dist.formats.good_runs import read_good_runs
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import find_tables, join_tables, read_table
from lhcml_dist.formats.timber import read_variables
from tests.support.table_files import NAMES, VALUES, get_columns, read_path


def test_file_whose_labels_are_all_none_is_joined_to_others():
    Path("a.csv").write_text("fault,x\nnone,none\nnone,none\n")
    Path("b.csv").write_text("fault,x\nspike,1.5\n")
    table = join_tables(find_tables("data", "*.csv"), [])
    assert get_columns(table) == {"fault": ["none", "none", "spike"], "x": [None, None, 1.5]}


def write_containers():
    columns = dict(zip(NAMES, VALUES.T.copy(), strict=True))
    records = np.rec.fromarrays(VALUES.T, dtype=[(name, ">f8") for name in NAMES])
    pd.DataFrame(columns, index=[5, 3, 9]).to_parquet("t.parquet")
    np.save("t.npy", records)
    np.savez("t.npz", **columns)
    with h5py.File("t.h5", "w") as file:
        file["records"], file["matrix"] = records, VALUES
        file["matrix"].attrs["columns"] = NAMES
        file.create_group("a/group").update(columns)
    group = zarr.open_group("t.zarr", mode="w")
    for name, column in columns.items():
        group.create_array(name, data=column)
    with uproot.recreate("t.root") as file:
        file.mktree("tree", dict.fromkeys(NAMES, "f8")).extend(columns)
        file.mkrntuple("tuple", columns)


@pytest.mark.parametrize(
    "name",
    [
        "t.parquet",
        "t.npy",
        "t.npz",
        "t.h5:records",
        "t.h5:matrix",
        "t.h5:/a/group",
        "t.zarr",
        "t.root:tree",
        "t.root:tuple",
    ],
)
def test_binary_formats(name):
    write_containers()
    table = read_path(name)
    assert sorted(table.names) == sorted(NAMES)
    np.testing.assert_array_equal(table.numbers(NAMES), VALUES)


@pytest.mark.parametrize(("name", "choice"), [("t.h5", "records"), ("t.root", "tuple"), ("t.root:tre", "tree")])
def test_file_with_several_tables_lists_them(name, choice):
    write_containers()
    with pytest.raises(InputError, match=choice):
        read_path(name)


@pytest.mark.parametrize("name", ["t.parquet", "t.npy", "t.npz", "t.h5", "t.root"])
def test_error_names_the_truncated_file(name):
    write_containers()
    Path(name).write_bytes(Path(name).read_bytes()[:150])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read_path(name)


def test_pickle_inside_an_array_is_not_loaded():
    class PickleProbe:
        def __reduce__(self):
            return Path.touch, (Path("unpickled"),)

    np.save("t.npy", np.array([PickleProbe()]))
    with pytest.raises(InputError):
        read_path("t.npy")
    assert not Path("unpickled").exists()


def test_tables_without_names_are_numbered():
    np.savetxt("bare.txt", VALUES)
    pd.DataFrame(VALUES).to_csv("pandas.csv")
    for name in ("bare.txt", "pandas.csv", VALUES):
        np.testing.assert_array_equal(read_path(name).numbers(["x0", "x1", "x2"]), VALUES)


def test_directories_are_listed_in_natural_order():
    for name in (
        "in/b/run_10.csv",
        "in/b/run_9.CSV",
        "in/a/run_9.csv",
        "in/.hidden.csv",
        "in/README.txt",
        "in/plot.png",
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("in/a/loop").symlink_to("..")
    assert [source.name for source in find_tables("data", "in")] == ["a/run_9.csv", "b/run_9.CSV", "b/run_10.csv"]
    assert [source.name for source in find_tables("data", ["in/b/*_1*", "in/b/run_10.csv"])] == ["run_10.csv"]


def test_masked_arrays_in_memory():
    counts = np.ma.masked_array([1, 2, 3], [False, True, False])
    for value, name in (({"a": counts}, "a"), (counts, "x0")):
        np.testing.assert_array_equal(read_table(Source("t", value=value)).numbers([name]).T, [[1, np.nan, 3]])


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "zip", "tfs", "parquet", "npy", "npz", "h5", "root"])
def test_zero_byte_file_raises_empty_file_error(suffix):
    Path(f"t.{suffix}").touch()
    with pytest.raises(EmptyFileError, match=f"t.{suffix}: it is empty"):
        read_path(f"t.{suffix}")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("t.csv", read_table),
        ("t.parquet", read_table),
        ("t.h5", lambda source: read_variables(source, "UTC", [])),
        ("t.csv", lambda source: read_variables(source, "UTC", [])),
        ("t.xml", lambda source: read_good_runs([source])),
    ],
)
def test_io_error_is_the_cause(name, read):
    with pytest.raises(InputError) as error_info:
        read(Source(name, Path(name).absolute()))
    assert isinstance(error_info.value.__cause__, FileNotFoundError)
