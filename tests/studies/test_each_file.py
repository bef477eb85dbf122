import errno
from pathlib import Path

import numpy as np
import pytest

from lhcml_dist import InputError, RunError
from lhcml_dist.formats.sources import find_sources
from lhcml_dist.studies.each_file import read_each
from tests.support.engine import create_work


@pytest.fixture(autouse=True)
def _write_inputs():
    Path("data").mkdir()
    for value in range(4):
        Path(f"data/{value}.txt").write_text(str(value))


def read_value(source, notes):
    marker = source.path.with_suffix(".fault")
    if marker.exists():
        cause = ConnectionError("refused") if marker.is_dir() else OSError(errno.EIO, "Input/output error")
        raise InputError(f"{source.name}: {cause}") from cause
    notes.append(source.name)
    return {"value": np.full(2, int(source.path.read_text()))}


def read_files(function=read_value, files_per_unit=1):
    with create_work() as work:
        sources = find_sources("data", "data", lambda path: path.suffix == ".txt")
        rows = read_each(work, "Read", sources, function, version=1, files_per_unit=files_per_unit)
        return rows, work.get_summary()["units"]


def test_only_a_changed_file_is_read_again():
    assert read_files()[1]["computed"] == 4
    Path("data/2.txt").write_text("22")
    rows, units = read_files()
    assert rows.frame["value"].tolist() == [0, 0, 1, 1, 22, 22, 3, 3]
    assert (units["computed"], units["reused"]) == (1, 3)


@pytest.mark.parametrize("files_per_unit", [1, 3])
def test_a_file_that_failed_is_tried_again(files_per_unit):
    Path("data/1.fault").touch()
    for _ in range(2):
        rows, units = read_files(files_per_unit=files_per_unit)
        assert rows.frame["input"].tolist() == [0, 0, 2, 2, 3, 3]
        assert list(rows.set_aside.values()) == ["1.txt: [Errno 5] Input/output error"]
    assert units["computed"] == 0
    Path("data/1.fault").unlink()
    for computed_count in (1, 0):
        rows, units = read_files(files_per_unit=files_per_unit)
        assert rows.frame["input"].tolist() == rows.frame["value"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
        assert (rows.notes, rows.set_aside) == (["0.txt", "1.txt", "2.txt", "3.txt"], {})
        assert units["computed"] == computed_count


def test_a_lost_connection_ends_the_run():
    Path("data/1.fault").mkdir()
    with pytest.raises(RunError, match="refused"):
        read_files()


def test_it_is_an_error_if_every_file_fails():
    for value in range(4):
        Path(f"data/{value}.fault").touch()
    with pytest.raises(InputError, match=r"0\.txt"):
        read_files()


def test_functions_with_one_name_have_separate_results():
    def create_reader(scale):
        return lambda source, notes: {"value": np.array([scale * int(source.path.read_text())])}

    readers = [create_reader(1), create_reader(10), lambda source, notes: {"value": np.array([-1])}]
    assert [read_files(reader)[0].frame["value"].sum() for reader in readers] == [6, 60, -4]


def test_another_file_that_the_function_reads_counts():
    def read_gain(source, notes):
        return {"gain": np.array([int(Path("gain").read_text())])}

    for gain in (1, 22):
        Path("gain").write_text(str(gain))
        assert read_files(read_gain)[0].frame["gain"].tolist() == [gain] * 4
    Path("data/2.txt").write_text("22")
    assert read_files(read_gain)[1]["computed"] == 1
