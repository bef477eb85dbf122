"""After a change to any setting or input of any study, a resumed run equals a fresh one."""

from pathlib import Path

import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.keys import Role
from lhcml_dist.studies.base import find_study, list_study_names
from tests.studies.resume_cases import CASES

COMMON_CHANGES = [{"device": "cpu", "gpus_per_worker": 0.5}]
VOLATILE_SUMMARY_KEYS = ("seconds", "units")


def run_study(study, out, settings):
    keys = {key: value for key, value in settings.items() if value is not None}
    return lhcml_dist.run(study, out, workers=0, report=False, **keys)


def assert_equal_results(resumed, fresh):
    assert resumed.tables.keys() == fresh.tables.keys()
    for name, table in fresh.tables.items():
        columns = [column for column in table if "seconds" not in column]
        pd.testing.assert_frame_equal(resumed.tables[name][columns], table[columns], obj=name)
    for key in fresh.summary.keys() - VOLATILE_SUMMARY_KEYS:
        assert repr(resumed.summary[key]) == repr(fresh.summary[key]), key


@pytest.mark.parametrize("study", list_study_names())
def test_a_resumed_run_equals_a_fresh_one(study):
    case = CASES[study]
    case.write_inputs(0)
    settings, reuse_count = dict(case.job), 0
    run_study(study, "resumed", settings)
    common_changes = COMMON_CHANGES if "device" in find_study(study).settings.model_fields else []
    for index, change in enumerate([*case.changes, *common_changes, lambda: case.write_inputs(1)]):
        if callable(change):
            change()
        else:
            settings |= change
        try:
            resumed = run_study(study, "resumed", settings)
            if resumed.summary["units"]["reused"]:  # otherwise it was a fresh run
                reuse_count += 1
                assert_equal_results(resumed, run_study(study, Path("fresh", str(index)), settings))
        except Exception as error:
            error.add_note(f"after change {index}: {change}")
            raise
    assert reuse_count


@pytest.mark.parametrize("study", list_study_names())
def test_the_changes_cover_every_setting(study):
    case = CASES[study]
    changed = {key for change in [*case.changes, *COMMON_CHANGES] if not callable(change) for key in change}
    assert find_study(study).settings.model_fields.keys() - changed == {"report", *case.unchanged}


@pytest.mark.parametrize("study", list_study_names())
def test_every_setting_declares_its_role(study):
    fields = find_study(study).settings.model_fields
    assert [key for key, field in fields.items() if not any(isinstance(item, Role) for item in field.metadata)] == []
