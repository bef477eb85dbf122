import pickle

import numpy as np
import pytest
import sklearn

from lhcml_dist import InputError
from lhcml_dist.runtime.tasks import task
from lhcml_dist.runtime.versions import get_study_versions, list_outdated
from lhcml_dist.store.units import TaskResources
from lhcml_dist.studies.base import find_study
from tests.support.engine import create_work


@task("test.state", version=1, ignore=["device"])
def build_state(offset, device):
    return offset


@task("test.add", version=1, libraries=["sklearn"], ignore=["device"])
def add_offset(offset, value, device):
    return {"sum": np.array(offset + value)}


def create_unit(offset=1, value=2, device="cpu", **options):
    return add_offset.create_unit(value, device, setup=build_state.create_setup(offset, device), **options)


def test_a_unit_is_computed_once():
    for expected in ({"computed": 1, "reused": 0, "failed": 0}, {"computed": 0, "reused": 1, "failed": 0}):
        with create_work() as work:
            unit = create_unit()
            assert work.compute("Sum", [unit])[unit.key]["sum"] == 3
            assert work.get_summary()["units"] == expected


def test_the_key_covers_arguments_setup_versions_and_libraries(monkeypatch):
    keys = [create_unit().key, create_unit(value=3).key, create_unit(offset=2).key]
    keys.append(create_unit(libraries=["scipy"]).key)
    for owner, name, value in [(add_offset, "version", 2), (build_state, "version", 2), (sklearn, "__version__", "9")]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            keys.append(create_unit().key)
    assert len(set(keys)) == len(keys)
    assert create_unit(device="cuda", cost=5).key == keys[0]


def test_an_ignored_parameter_must_exist():
    with pytest.raises(ValueError, match="devise"):
        task("test.typo", version=1, ignore=["devise"])(lambda device: {})


def test_an_importable_task_is_pickled_by_reference():
    assert pickle.loads(pickle.dumps(add_offset)) is add_offset


def test_changed_versions_are_listed(monkeypatch):
    study, version = find_study("cv"), sklearn.__version__
    with create_work() as work:
        work.compute("Sum", [create_unit()])
    recorded = get_study_versions(study) | work.versions
    assert list_outdated(study, recorded) == []
    monkeypatch.setattr(build_state, "version", 2)
    monkeypatch.setattr(sklearn, "__version__", "9")
    assert set(list_outdated(study, recorded | {"missing.module:old": "1"})) == {
        "test.state 1 -> 2",
        f"scikit-learn {version} -> {version} (9 loaded)",
        "old 1 -> removed",
    }


def test_a_task_that_cannot_fit_in_memory_is_refused():
    with create_work() as work, pytest.raises(InputError, match=r"about 5\.0 GB of memory, and 4\.0 GB"):
        work.compute("Sum", [create_unit(resources=TaskResources(memory=5 * 10**9))])
