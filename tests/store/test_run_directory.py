import json
from pathlib import Path

import numpy as np
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.store.run_directory import FORMAT_VERSION, RunDirectory
from lhcml_dist.store.segments import SegmentStore, StorageLayout
from lhcml_dist.store.units import UnitStore
from lhcml_dist.studies.base import find_study

DIRECTORY = RunDirectory("out")


def create_manifest(identity, **inputs):
    return {"identity": identity, "outputs": ["result.txt"], "inputs": inputs, "versions": {"lhcml_dist": "1"}}


def write_run(identity, *, force=False):
    with DIRECTORY.claim(create_manifest(identity), force=force):
        Path("out/result.txt").write_text(identity)
        DIRECTORY.publish({"tables": []}, {})


def read_tree():
    return {path: path.read_bytes() for path in Path("out").rglob("[!.]*") if path.is_file()}


def test_results_of_other_settings_are_archived():
    for identity in "aab":
        write_run(identity)
    assert {str(path): path.read_text() for path in Path("out").rglob("result.txt")} == {
        "out/result.txt": "b",
        "out/previous/1/result.txt": "a",
    }


def test_a_refused_run_changes_nothing():
    with pytest.raises(InputError), DIRECTORY.claim(create_manifest("a")):
        raise InputError
    assert not Path("out").exists()
    write_run("a")
    before = read_tree()
    with pytest.raises(InputError), DIRECTORY.claim(create_manifest("b")):
        raise InputError
    assert read_tree() == before


def test_a_refused_forced_run_keeps_the_cache_and_the_stores():
    write_run("a")
    store = SegmentStore(Path("out/series.zarr"))
    store.publish_manifest({"run": 1})
    UnitStore(Path("out/units")).put("key", {"x": np.ones(1)})
    before = read_tree()

    def start_and_refuse():
        with DIRECTORY.claim(create_manifest("b"), force=True):
            assert not Path("out/units").exists()
            store.initialize()
            raise InputError

    with pytest.raises(InputError):
        start_and_refuse()
    assert read_tree() == before


def test_results_are_archived_when_a_tracked_file_or_a_version_changes(monkeypatch):
    Path("objective.py").write_text("def compute(x): return x * float(open('gain').read())")
    settings = {"objective": "objective.py:compute", "space": {"x": [1]}, "trials": 1, "workers": 0, "report": False}
    for gain in ("1", "1", "22"):
        if not Path("gain").exists() or Path("gain").read_text() != gain:
            Path("gain").write_text(gain)
        lhcml_dist.run("sweep", "out", **settings)
    monkeypatch.setattr(type(find_study("sweep")), "version", 99)
    lhcml_dist.run("sweep", "out", **settings)
    assert [lhcml_dist.load(path).summary["best_score"] for path in sorted(Path("out/previous").iterdir())] == [1, 22]


def test_force_archives_a_store_unless_it_is_input():
    write_run("a")
    store = SegmentStore(Path("out/features.zarr").absolute())
    store.initialize()
    store.write("segment", {"x": (("row",), np.arange(3))}, {}, StorageLayout())
    with DIRECTORY.claim(create_manifest("a", files=[{"path": str(store.path)}]), force=True):
        assert store.exists()
    write_run("a", force=True)
    assert not store.exists()
    assert SegmentStore(Path("out/previous/2/features.zarr")).open_array("segment", "x")[:].tolist() == [0, 1, 2]


def test_force_recomputes_every_unit(small_job, lhcml):
    first = lhcml_dist.run("nplm", "out", **small_job).summary
    lhcml("run", "nplm", *(f"{key}={value}" for key, value in small_job.items()), "--out", "out", "--force")
    assert lhcml_dist.load("out").summary["units"] == first["units"]
    assert lhcml_dist.load("out/previous/1").summary == first
    assert lhcml_dist.run("nplm", "out", **small_job).summary["units"]["computed"] == 0


def test_two_runs_cannot_share_a_directory():
    with DIRECTORY.claim(create_manifest("a")), pytest.raises(InputError, match="Another run"):
        write_run("a")


def test_a_later_format_is_refused():
    write_run("a")
    manifest = Path("out/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        write_run("a")
