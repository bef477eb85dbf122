from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.studies.lar import scoring
from tests.support.lar import generate_events, run_lar


@pytest.fixture(scope="module")
def data():
    """Three sequences, one of them shorter than a window, with a slow fault and a burst."""
    rng = np.random.default_rng(2)
    sequences = [generate_events(rng, 1500), generate_events(rng, 7, 900), generate_events(rng, 900, 2000)]
    table = pd.concat(sequences, ignore_index=True)
    table.loc[600:900, "a"] += 2.5
    table.loc[1200:1204, "b"] = 90
    return table


@pytest.fixture(scope="module")
def expected_losses(model_directory, data, tmp_path_factory):
    events = run_lar(tmp_path_factory.mktemp("scored") / "out", model=model_directory, data=data).tables["events"]
    assert events["flagged"][[750, 1202]].all()
    return events["loss"]


def test_losses_are_independent_of_unit_size(model_directory, data, expected_losses, monkeypatch):
    monkeypatch.setattr(scoring, "_VALUES_PER_UNIT", 3 * 501)
    events = run_lar(model=model_directory, data=data).tables["events"]
    np.testing.assert_allclose(events["loss"], expected_losses, rtol=1e-4)


def test_stream_matches_batch_scoring(model_directory, data, expected_losses, rng):
    stream = lhcml_dist.load_monitor(model_directory).stream()
    boundaries = [0, *np.sort(rng.choice(np.arange(1, len(data)), 40, replace=False)), len(data)]
    outputs = [stream.push(data[start:stop]) for start, stop in pairwise(boundaries)]
    assert len(data) - sum(map(len, outputs)) <= stream.delay
    with pytest.raises(InputError, match="must go forward"):
        stream.push(data[:5])
    events = pd.concat([*outputs, stream.close()])
    assert events["row"].tolist() == list(range(len(data)))
    np.testing.assert_allclose(events["loss"], expected_losses, rtol=1e-4)


def test_losses_are_independent_of_other_sequences(model_directory, data, expected_losses):
    events = lhcml_dist.load_monitor(model_directory).score(data[1507:])
    np.testing.assert_allclose(events["loss"], expected_losses[1507:], rtol=1e-4)


@pytest.mark.gpu
def test_gpu_losses_match_cpu_losses(model_directory, data, expected_losses):
    summary, tables = run_lar(model=model_directory, data=data, device="cuda")
    assert summary["engine"] == "inline"
    np.testing.assert_allclose(tables["events"]["loss"], expected_losses, rtol=2e-2)


@pytest.mark.ray
@pytest.mark.dask
def test_worker_losses_match_inline_losses(model_directory, data, expected_losses):
    data[:1507].to_parquet("first.parquet")
    summary, tables = run_lar(model=model_directory, data=["first.parquet", data[1507:]], device="cpu", workers=2)
    assert summary["engine"] == "ray"
    np.testing.assert_allclose(tables["events"]["loss"], expected_losses, rtol=1e-4)
