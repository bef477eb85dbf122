"""`read_header` agrees with `read_table`, and reads a bounded number of bytes."""

import bz2
import gzip
import lzma
import zipfile
from compression import zstd
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
import zarr

from lhcml_dist.formats.headers import TableHeader, estimate_row_count, read_header
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import read_table
from lhcml_dist.formats.text_files import HEAD_BYTES
from tests.support.table_files import find_source

FRAME = pd.DataFrame({"b": np.arange(5.0), " a ": np.arange(5)})
COLUMNS = {name: column.to_numpy() for name, column in FRAME.items()}


def assert_exact_header(source):
    table = read_table(source)
    assert read_header(source) == TableHeader(table.names, len(table.frame), True)


def write_hdf5(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array).attrs.update(attributes)


def write_root(path, method, columns=COLUMNS):
    with uproot.recreate(path) as file:
        getattr(file, method)("Events", {name.strip(): column for name, column in columns.items()})


def write_parquet_directory(path):
    Path(path).mkdir()
    for name in ("0.parquet", "1.parquet", "_hidden.parquet"):
        FRAME.to_parquet(Path(path, name))


PANDAS_BLOCKS = {"axis0": [b"b", b"a"], "axis1": range(5), "block0_items": [b"a", b"b"], "block0_values": FRAME}
WRITERS = {
    "plain.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.set_axis(list("vwxyz")).to_parquet,
    "numbered.parquet": FRAME.set_axis(["0", "1"], axis=1).to_parquet,
    "nested.parquet": FRAME.assign(hits=[[1]] * 5, vertex=[{"z": 1}] * 5).to_parquet,
    "directory.parquet": write_parquet_directory,
    "matrix.npy": lambda path: np.save(path, FRAME.to_numpy()),
    "vector.npy": lambda path: np.save(path, np.arange(5)),
    "records.npy": lambda path: np.save(path, FRAME.to_records(index=False)),
    "unicode.npy": lambda path: np.save(path, np.zeros(5, [("\u03b2", float)])),
    "columns.npz": lambda path: np.savez_compressed(path, **COLUMNS),
    "member.npz:x": lambda path: np.savez(path, x=np.ones((5, 3)), y=np.ones(2)),
    "columns.h5": lambda path: write_hdf5(path, COLUMNS),
    "matrix.h5": lambda path: write_hdf5(path, {"x": FRAME}, columns=["u", "v"]),
    "member.h5:g": lambda path: write_hdf5(path, {"g/x": np.ones(5), "h/y": np.ones(2)}),
    "pandas.h5": lambda path: write_hdf5(path, PANDAS_BLOCKS),
    "matrix.zarr": lambda path: zarr.save_array(path, FRAME.to_numpy()),
    "columns.zarr": lambda path: zarr.save_group(path, b=np.ones(5), a=np.ones(5)),
    "tree.root": lambda path: write_root(path, "mktree"),
    "rntuple.root": lambda path: write_root(path, "mkrntuple"),
}


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("name", WRITERS)
def test_binary_formats_have_exact_headers(name):
    WRITERS[name](name.partition(":")[0])
    assert_exact_header(find_source(name))


def test_leaf_lists_and_split_classes_have_exact_headers():
    assert_exact_header(find_source(Path(__file__).parents[1] / "data" / "branches.root"))


@pytest.mark.parametrize("value", [FRAME, FRAME["b"], COLUMNS, {"a": [1, 2]}, FRAME.to_numpy(), FRAME.to_records()])
def test_in_memory_data_has_an_exact_header(value):
    assert_exact_header(Source("data", value=value))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("preamble", "row"),
    [
        ("a,b\n", "1.5,2.25\n"),
        ("", "1.5 2.25\n"),
        (",0,1\n", "7,1.5,2.25\n"),
        ("sep=;\r\nExport of today\r\n\r\na;b \u20ac\r\n(ms);(V)\r\n", "1,5;2,25\r\n"),
        ("# note\n# a b\n", "1.5 2.25\n"),
        ("start x\n", "2024-05-01 10:00:00 1.5\n"),
        ("@ Q1 %le 0.31\n* NAME S\n$ %s %le\n", '"BPM 1" 1.5\n'),
    ],
)
def test_text_layouts_have_the_names_of_the_table(preamble, row, encoding):
    Path("small.csv").write_text(preamble + row * 3, encoding, newline="")
    assert_exact_header(find_source("small.csv"))
    row_count = 3 * HEAD_BYTES // len(row) // 2
    Path("large.csv").write_text(preamble + row * row_count, encoding, newline="")
    source = find_source("large.csv")
    assert read_header(source) == TableHeader(read_table(source).names, pytest.approx(row_count, rel=0.01), False)


def write_zip(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("t.csv", content)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd), ("zip", None)])
def test_row_count_of_compressed_text_is_estimated(rng, suffix, codec):
    content = pd.DataFrame(rng.normal(size=(12_000, 2)), columns=["a", "b"]).to_csv(index=False).encode()
    path = Path(f"t.csv.{suffix}")
    if codec:
        path.write_bytes(codec.compress(content))
    else:
        write_zip(path, content)
    assert read_header(find_source(path)) == TableHeader(["a", "b"], pytest.approx(12_000, rel=0.2), False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("empty.csv", ""),
        ("ambiguous.csv", "x;y\n1.125;2,5\n"),
        ("duplicate.csv", "a,a\n1,2\n"),
        ("late_value.csv", "a,b,\n" + "1,2,\n" * 60_000 + "1,2,3\n"),
        ("long_preamble.csv", "# note\n" * 40_000 + "a,b\n1,2\n"),
        *[(f"damaged.{suffix}", "x" * 500) for suffix in ("parquet", "root", "h5", "npy", "csv.gz", "pkl")],
    ],
    ids=lambda value: value[:17],
)
def test_uncertain_header_is_none(name, content):
    Path(name).write_text(content)
    assert read_header(find_source(name)) is None
    assert estimate_row_count(find_source(name)) == len(content) // 100


def test_url_is_not_opened(monkeypatch):
    monkeypatch.setattr("lhcml_dist.formats.headers.is_text", lambda path: pytest.fail("the URL was opened"))
    source = Source("t", Path("/t.csv"), remote_fingerprint={"path": "memory://data/t.csv", "size": 5000})
    assert (read_header(source), estimate_row_count(source)) == (None, 50)


def count_bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs the I/O counters of Linux")
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.csv", lambda path, values: Path(path).write_text("a\n" + "0.1234567\n" * len(values))),
        ("t.parquet", lambda path, values: pd.DataFrame({"a": values}).to_parquet(path)),
        ("t.npy", np.save),
        ("t.npz", np.savez),
        ("t.h5", lambda path, values: write_hdf5(path, {"a": values})),
        ("t.root", lambda path, values: write_root(path, "mktree", {"a": values})),
    ],
)
def test_large_file_is_not_read_whole(rng, name, write):
    write(name, rng.normal(size=500_000))
    source = find_source(name)
    read_header(source)  # imports the reader
    start_bytes = count_bytes_read()
    assert estimate_row_count(source) == pytest.approx(500_000, rel=0.01)
    assert count_bytes_read() - start_bytes < 1 << 20
