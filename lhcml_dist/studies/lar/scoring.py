"""Scores series in chunks that overlap by the model's context length, so that chunk size does not affect a loss."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lhcml_dist.engines.work import Work
from lhcml_dist.learn.calorimeter.anomaly_score import TOP_CHANNEL_COUNT
from lhcml_dist.runtime.tasks import Task, task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import TaskResources, Unit
from lhcml_dist.studies.lar.events import find_sequence_starts
from lhcml_dist.studies.lar.model import Model, Predictor
from lhcml_dist.studies.lar.series import Series

_VALUES_PER_UNIT = 1 << 22


@dataclass(frozen=True)
class ScoredSeries:
    """A series with the loss and the top channels of each event."""

    series: Series
    sequence_starts: np.ndarray
    losses: np.ndarray
    top_channels: np.ndarray


@dataclass(frozen=True)
class _Chunk:
    """A range of events with its context. `rows` and `sequence_starts` are relative to `read_start`."""

    series: Series
    read_start: int
    read_stop: int
    rows: slice
    sequence_starts: np.ndarray

    def read_values(self) -> np.ndarray:
        return self.series.read_array("values", self.read_start, self.read_stop)


class SeriesScorer:
    """Runs one model on stored series, as units."""

    def __init__(self, work: Work, model: Model, device: str) -> None:
        self._work, self._model = work, model
        self._setup = _create_predictor.create_setup(model, device)

    def score_series(self, stage: str, series_list: Sequence[Series]) -> list[ScoredSeries]:
        chunk_size = _VALUES_PER_UNIT // len(self._model.centre)
        scored_files, units = [], []
        destinations: dict[str, list[tuple[ScoredSeries, slice]]] = defaultdict(list)
        for series in series_list:
            scored = ScoredSeries(
                series,
                find_sequence_starts(series.read_keys("row", "time", "run"), self._model.config.gap_ns),
                np.empty(series.event_count, np.float32),
                np.empty((series.event_count, TOP_CHANNEL_COUNT), np.int16),
            )
            scored_files.append(scored)
            for start in range(0, series.event_count, chunk_size):
                stop = min(series.event_count, start + chunk_size)
                units.append(self._create_unit(_score_chunk, scored, start, stop))
                destinations[units[-1].key].append((scored, slice(start, stop)))
        for unit, result in self._work.iterate_results(stage, units):
            for scored, rows in destinations[unit.key]:
                scored.losses[rows], scored.top_channels[rows] = result["losses"], result["top_channels"]
        return scored_files

    def reconstruct_spans(self, spans: Sequence[tuple[ScoredSeries, int, int]]) -> list[Arrays]:
        """Return `input` and `reconstruction`, in the channels' units, for each (series, start, stop)."""
        units = [self._create_unit(_reconstruct_chunk, *span) for span in spans]
        results = self._work.compute("Reconstructions", units)
        return [results[unit.key] for unit in units]

    def _create_unit(self, chunk_task: Task[..., Arrays], scored: ScoredSeries, start: int, stop: int) -> Unit:
        """Pad events `start` to `stop` with context. The read starts on the window grid of their sequence."""
        starts, window, context_length = scored.sequence_starts, self._model.config.window, self._model.context_length
        sequence_start = int(starts[np.searchsorted(starts, start, "right") - 1])
        read_start = max(sequence_start, start - (start - sequence_start) % window - context_length)
        read_stop = min(scored.series.event_count, stop + context_length + window)
        chunk_starts = np.append(0, starts[(starts > read_start) & (starts < read_stop)] - read_start)
        chunk = _Chunk(scored.series, read_start, read_stop, slice(start - read_start, stop - read_start), chunk_starts)
        return chunk_task.create_unit(chunk, setup=self._setup, cost=read_stop - read_start)


@task("lar.predictor", version=1, ignore=["device"])
def _create_predictor(model: Model, device: str) -> Predictor:
    return Predictor(model, device)


@task("lar.score", version=1, resources=TaskResources(gpu=True))
def _score_chunk(predictor: Predictor, chunk: _Chunk) -> Arrays:
    losses, top_channels = predictor.compute_losses(chunk.read_values(), chunk.sequence_starts)
    return {"losses": losses[chunk.rows], "top_channels": top_channels[chunk.rows]}


@task("lar.reconstruction", version=1, resources=TaskResources(gpu=True))
def _reconstruct_chunk(predictor: Predictor, chunk: _Chunk) -> Arrays:
    values = chunk.read_values()
    reconstruction = predictor.reconstruct_values(values, chunk.sequence_starts)
    offsets = np.array(predictor.model.config.layout.offsets or 0.0)
    return {"input": values[chunk.rows] + offsets, "reconstruction": reconstruction[chunk.rows] + offsets}
