"""Runs the bpm study, and injects faults into measured kicks."""

from pathlib import Path

import numpy as np
import pandas as pd

import lhcml_dist
from lhcml_dist.formats.kicks import read_turns, write_turns
from lhcml_dist.formats.sources import Source
from lhcml_dist.studies.bpm.simulate import FAULT_TYPES, inject_fault

INDEX_COLUMNS = ["file", "plane", "name"]


def run_bpm(files, out="out", **settings):
    return lhcml_dist.run("bpm", out, files=files, **{"report": False, "workers": 0} | settings)


def run_bpm_on_kick(planes, **settings):
    write_turns(Path("kick.sdds"), planes)
    return run_bpm("kick.sdds", **settings)


def convert_to_frames(planes):
    return {turns.plane: pd.DataFrame(turns.positions, turns.names) for turns in planes}


def list_faults(result):
    """Return the set of faulty (plane, name) pairs."""
    return set(result.tables["bpms"].query("faulty")[["plane", "name"]].itertuples(index=False, name=None))


def get_fault_flags(result):
    """Return the column faulty, indexed by `INDEX_COLUMNS`."""
    return result.tables["bpms"].set_index(INDEX_COLUMNS)["faulty"]


def inject_faults(paths, baseline_bpms, output_directory, rng, count_per_type=3):
    """Copy `paths` with faults in monitors that are healthy in `baseline_bpms`. Return the injected fault types."""
    truth_rows = []
    for path in paths:
        planes = read_turns(Source(path.name, path))
        for turns in planes:
            rows = baseline_bpms[(baseline_bpms["file"] == path.name) & (baseline_bpms["plane"] == turns.plane)]
            indices = rng.choice(np.flatnonzero(~rows["faulty"]), count_per_type * len(FAULT_TYPES), replace=False)
            noise_mm = 1000 * rows["noise"].median()
            for index, fault_type in zip(indices, FAULT_TYPES * count_per_type, strict=True):
                turns.positions[index] = inject_fault(rng, turns.positions[index], fault_type, noise_mm)
                truth_rows.append((path.name, turns.plane, turns.names[index], fault_type))
        write_turns(Path(output_directory, path.name), planes)
    return pd.DataFrame(truth_rows, columns=[*INDEX_COLUMNS, "fault"]).set_index(INDEX_COLUMNS)["fault"]


def score_detection(flags_before, flags_after, truth):
    """Return the recall of each injected fault type, and the fraction of the other flags that changed."""
    recall = flags_after[truth.index].groupby(truth).mean()
    return recall, (flags_before != flags_after[flags_before.index]).drop(truth.index).mean()
