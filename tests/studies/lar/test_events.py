from pathlib import Path

import awkward
import numpy as np
import pandas as pd
import pytest
import uproot

from lhcml_dist.formats import chunks
from lhcml_dist.formats.sources import Source
from lhcml_dist.studies.lar.events import read_events
from lhcml_dist.studies.lar.layout import CLUSTER_CHANNELS, PARTITIONS, Layout

DEFAULT_LAYOUT = Layout({}, None, (), "UTC")
ALL_PARTITIONS = [*PARTITIONS, "HECA"]


def write_clusters(table, path):
    if path.name == "shuffled.parquet":
        table.sample(frac=1, random_state=0).to_parquet(path)
        return
    if path.suffix == ".csv":
        partitions = table["Partition"].str.lower().str.replace("emec", "emec-")
        table.assign(Partition=partitions).to_csv(path, sep=";", index=False)
        return
    event_numbers, first_rows, cluster_counts = np.unique(table["EventNumber"], return_index=True, return_counts=True)
    partitions = pd.Categorical(table["Partition"], ALL_PARTITIONS).codes
    columns = {"q": table["Q-factor"], "timing": table["timing"], "partition": partitions}
    branches = {name: awkward.unflatten(np.asarray(column), cluster_counts) for name, column in columns.items()}
    branches |= {"event": event_numbers, "time": table["Time_ns"].to_numpy()[first_rows]}
    if path.suffix == ".root":
        with uproot.recreate(path) as file:
            file["clusters"] = branches
    else:
        awkward.to_parquet(awkward.zip(branches, depth_limit=1), path, extensionarray=False)


@pytest.mark.parametrize("file_name", ["shuffled.parquet", "clusters.csv", "jagged.root", "jagged.parquet"])
def test_cluster_channels_are_independent_of_row_order_chunks_and_format(rng, monkeypatch, file_name):
    row_count = 1500
    event_numbers = np.sort(rng.integers(0, 150, row_count))
    columns = {
        "EventNumber": event_numbers,
        "Time_ns": 10**18 + event_numbers * 7,
        "Q-factor": 1e4 + rng.normal(size=row_count),
        "Partition": rng.choice(ALL_PARTITIONS, row_count),
        "timing": rng.normal(size=row_count),
    }
    table = pd.DataFrame(columns)
    table.loc[5, "timing"] = np.nan
    grouped = table.groupby(["EventNumber", "Partition"])[["Q-factor", "timing"]]
    moments = pd.concat({"mean": grouped.mean(), "std": grouped.std(ddof=0)}, axis=1).unstack()
    expected = np.column_stack(
        [
            moments[statistic, variable, partition]
            for partition in PARTITIONS
            for variable in ("Q-factor", "timing")
            for statistic in ("mean", "std")
        ]
    )
    assert np.isnan(expected).any()
    write_clusters(table, Path(file_name))
    monkeypatch.setattr(chunks, "CHUNK_ROW_COUNT", 128)
    events = read_events(Source(file_name, Path(file_name)), DEFAULT_LAYOUT)
    assert events.channels == list(CLUSTER_CHANNELS)
    np.testing.assert_allclose(events.values, expected, rtol=1e-6, atol=2e-3)
    assert events.keys["time"].tolist() == (10**18 + 7 * np.unique(event_numbers)).tolist()


def test_empty_events_and_repeated_event_numbers_are_kept():
    q = [[1.0, 3.0], [], [7.0]]
    columns = {"event": [1, 2, 1], "time": [5, 6, 900], "partition": [[0, 0], [], [1]], "q": q, "timing": q}
    events = read_events(Source("jagged", value=pd.DataFrame(columns)), DEFAULT_LAYOUT)
    np.testing.assert_array_equal(events.values[:, [0, 4]], [[2, np.nan], [np.nan, np.nan], [np.nan, 7]])
