"""Simulated trigger files in the layout of 2018, and their ground truth."""

import itertools
import math
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import deflate
import h5py
import numpy as np
import pandas as pd

from lhcml_dist.formats.obsbox import PLANES, REVOLUTIONS_PER_SECOND
from lhcml_dist.studies.obsbox import signals
from lhcml_dist.studies.obsbox.settings import ObsboxSimulation

_CHUNK_TURNS = 128
_TRIGGERS_PER_FILL = 8


def simulate(settings: ObsboxSimulation, output_directory: Path) -> dict[str, Any]:
    """Write triggers/ and truth.csv, and return the settings of a job that reads them."""
    rng, truth_rows = np.random.default_rng(settings.seed), []
    unstable_indices = rng.permutation(settings.triggers)[: round(settings.unstable * settings.triggers)].tolist()
    event_kinds = dict(zip(unstable_indices, itertools.cycle(signals.EVENT_KINDS)))
    for index in range(settings.triggers):
        beam, plane = (1 + index // 2 % 2, "HV"[index % 2]) if settings.planes == "all" else (1, "H")
        fill, time = 7300 + index // _TRIGGERS_PER_FILL, datetime(2018, 7, 1) + timedelta(seconds=4111 * index)
        file_name = f"{fill}/instability_data/{fill:05}_Inst_B{beam}{plane}_Q7_{time:%Y%m%d_%Hh%Mm%Ss}.h5"
        kind = event_kinds.get(index)
        is_empty = kind is None and rng.random() < 0.03
        bunch_count = 0 if is_empty else int(rng.integers(math.ceil(settings.bunches / 2), settings.bunches + 1))
        slots = signals.generate_filling_scheme(rng, bunch_count)
        positions = signals.generate_quiet_positions(rng, bunch_count, settings.turns)
        if kind and bunch_count:
            rows, peaks, growth_turns = signals.add_event(rng, positions, kind, plane)
            for slot, peak in zip(slots[rows], peaks, strict=True):
                truth_rows.append((file_name, slot, kind, peak, growth_turns / REVOLUTIONS_PER_SECOND))
        elif bunch_count and rng.random() < 0.2:
            turn = rng.integers(settings.turns)
            if rng.random() < 0.5:
                positions[-12:, :turn] = 0  # a train is injected
            else:
                positions[:, turn:] = 0  # the beam is dumped
        path = output_directory / "triggers" / file_name
        write_trigger(path, f"B{beam}/{PLANES[plane]}", slots, positions, settings.compression == "gzip")
    truth = pd.DataFrame(truth_rows, columns=["file", "slot", "kind", "peak", "growth_time_s"])
    truth.to_csv(output_directory / "truth.csv", index=False)
    return {"files": "triggers"}


def write_trigger(path: Path, dataset_name: str, slots: np.ndarray, positions: np.ndarray, compress: bool) -> None:
    """Write `positions`, with shape (bunch, turn), to the columns `slots` of a full-width HDF5 dataset."""
    path.parent.mkdir(parents=True, exist_ok=True)
    chunk = np.zeros((_CHUNK_TURNS, signals.SLOT_COUNT), "<i2")
    options = {"chunks": chunk.shape, "compression": "gzip", "shuffle": True} if compress else {}
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(dataset_name, (positions.shape[1], signals.SLOT_COUNT), chunk.dtype, **options)
        for start in range(0, len(dataset), _CHUNK_TURNS):
            turn_count = min(_CHUNK_TURNS, len(dataset) - start)
            chunk[:turn_count, slots] = positions[:, start : start + turn_count].T.round()
            if compress:
                shuffled_bytes = np.stack([chunk.astype(np.uint8), (chunk >> 8).astype(np.uint8)])
                dataset.id.write_direct_chunk((start, 0), bytes(deflate.zlib_compress(shuffled_bytes, 4)))
            else:
                dataset[start : start + turn_count] = chunk[:turn_count]
