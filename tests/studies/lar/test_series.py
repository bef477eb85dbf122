from pathlib import Path

import numpy as np
import pandas as pd

from lhcml_dist import InputError
from lhcml_dist.studies.lar import series
from tests.support.lar import generate_events, run_lar


def test_same_values_with_another_time_index_are_read_again(model_directory, rng):
    data = generate_events(rng, 100).drop(columns="time")
    for start in ("2024-01-01", "2025-06-01"):
        data.index = pd.date_range(start, periods=len(data), freq="100ms", unit="ns")
        events = run_lar(model=model_directory, data=data).tables["events"]
        np.testing.assert_array_equal(events["time_ns"], data.index.astype("int64"))


def test_notes_use_the_current_name_of_an_input(model_directory, rng):
    unsorted = generate_events(rng, 50)[::-1]
    for name in ("monday", "tuesday"):
        notes = run_lar(model=model_directory, data={name: unsorted}).summary["notes"]
        assert f"{name}: its events were put in order of time" in notes


def test_failed_file_is_set_aside_and_retried(model_directory, rng, monkeypatch):
    Path("runs").mkdir()
    for name in ("a", "b"):
        generate_events(rng, 50).to_csv(f"runs/{name}.csv", index=False)
    read_events = series.read_events

    def fail_on_first_file(source, layout):
        if source.name == "a.csv":
            raise InputError("Input/output error")
        return read_events(source, layout)

    with monkeypatch.context() as patch:
        patch.setattr(series, "read_events", fail_on_first_file)
        summary = run_lar(model=model_directory, data="runs").summary
    assert (summary["events"], summary["set_aside"]) == (50, [{"input": "a.csv", "reason": "Input/output error"}])
    summary = run_lar(model=model_directory, data="runs").summary
    assert (summary["events"], summary["set_aside"], summary["units"]["reused"]) == (100, [], 2)


def test_data_that_was_trained_on_is_noted(rng):
    train = generate_events(rng, 300)
    notes = run_lar(train=train, data={"copy": train.copy(), "other": generate_events(rng, 50)}).summary["notes"]
    assert [note.partition(":")[0] for note in notes if "also trained on" in note] == ["copy"]
