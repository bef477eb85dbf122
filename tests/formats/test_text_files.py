"""Decompression and encodings."""

import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd
from pathlib import Path

import pytest

from lhcml_dist import InputError
from tests.support.table_files import get_columns, read_content, read_path


@pytest.mark.parametrize("delimiter", [",", " "])
def test_windows_1252_after_a_long_ascii_head(delimiter):
    table = read_content(("x,unit\n" + "1,ms\n" * 60_000 + "2,\u00b5s\n").replace(",", delimiter), "cp1252")
    assert table.frame["unit"].iloc[-1] == "\u00b5s"


def test_valid_utf8_is_never_read_as_windows_1252():
    assert read_content("a;b \u20ac\n" + "1,5;2\n" * 3).names == ["a", "b \u20ac"]


def build_zip(content, names=("t.csv", "__MACOSX/._t.csv")):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "XZ": lzma.compress, "zst": zstd.compress, "zip": build_zip}


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("text", ["a,b\n1,2\n3,4\n", "a b\n1 2\n3 4\n", "* a b\n$ %d %d\n1 2\n3 4\n"])
def test_compressed_files_in_a_directory(suffix, text):
    path = Path("in [1]", f"t.txt.{suffix}")
    path.parent.mkdir()
    path.write_bytes(content := COMPRESSORS[suffix](text.encode()))
    assert get_columns(read_path(path.parent)) == {"a": [1, 3], "b": [2, 4]}
    path.write_bytes(content[:-12])
    with pytest.raises(InputError, match="Cannot read"):
        read_path(path)


def test_archive_of_several_files_needs_a_member():
    Path("t.zip").write_bytes(build_zip(b"a\n1\n", ["one.csv", "two.csv"]))
    with pytest.raises(InputError, match=r"one.csv, two.csv. Name one"):
        read_path("t.zip")
    assert get_columns(read_path("t.zip:two.csv")) == {"a": [1]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_encodings_of_a_long_compressed_file(encoding):
    Path("t.csv.gz").write_bytes(gzip.compress(("t [\u00b5s];n\n" + "1,5;2\n" * 100_000).encode(encoding)))
    assert read_path("t.csv.gz").numbers(["T [\u00b5s]"]).sum() == 150_000
