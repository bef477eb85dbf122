"""The saved calorimeter monitor, and the Python API that scores tables and streams with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError
from lhcml_dist.formats.tables import find_tables
from lhcml_dist.learn.calorimeter.anomaly_score import TOP_CHANNEL_COUNT
from lhcml_dist.studies.lar.artifact import MONITOR_SCHEMA, decode_model, encode_model
from lhcml_dist.studies.lar.events import find_sequence_starts, read_events
from lhcml_dist.studies.lar.model import Model, Predictor


@dataclass(frozen=True)
class Monitor:
    """A trained model with its threshold, as returned by `load_monitor`.

    Attributes
    ----------
    model : Model
        The network, its input scaling and the calibration of its residuals.
    threshold : float
        An event is flagged if its loss exceeds this.
    good_losses : ndarray
        Losses of the held-out good events, from which the threshold for another false-alarm rate is estimated.
    device : str
        The torch device on which the network runs.
    """

    model: Model
    threshold: float
    good_losses: np.ndarray
    device: str = "cpu"

    @property
    def channels(self) -> list[str]:
        """Names of the monitored channels."""
        return self.model.config.channels

    def score(self, table: Any) -> pd.DataFrame:
        """Score the events of one table.

        Parameters
        ----------
        table : path, DataFrame or array
            Clusters or channels, with the columns that the model was trained on.

        Returns
        -------
        DataFrame
            One row per event, sorted by run and time, with the columns that `Stream.push` returns.

        Raises
        ------
        InputError
            If `table` is unreadable or empty, lacks a channel, or names several files.
        """
        stream = self.stream()
        return pd.concat([stream.push(table), stream.close()], ignore_index=True)

    def stream(self) -> Stream:
        """Start scoring events incrementally.

        Returns
        -------
        Stream
        """
        return Stream(self)

    def save(self, path: Path) -> None:
        """Write the monitor to `path`, or to monitor.npz in it if it is a directory."""
        content = {**encode_model(self.model), "threshold": self.threshold, "good_losses": self.good_losses}
        MONITOR_SCHEMA.save(path, content)


class Stream:
    """Scores events as they arrive, with the same losses as for a whole file.

    Attributes
    ----------
    delay : int
        An event's loss is returned after at most this many further events, or at the next gap or run.
    """

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._predictor = monitor, Predictor(monitor.model, monitor.device)
        self.delay = monitor.model.context_length + monitor.model.config.window
        # The buffer holds `_emitted_count` events that are kept as context, then the pending events.
        self._values = np.empty((0, len(monitor.channels)), np.float32)
        self._keys: dict[str, np.ndarray] = {}
        self._emitted_count = self._pushed_count = 0

    def push(self, table: Any) -> pd.DataFrame:
        """Append events, and return those whose loss is now final.

        Parameters
        ----------
        table : path, DataFrame or array
            The next events. All clusters of an event must be in the same call.

        Returns
        -------
        DataFrame
            `row`, counted from the start of the stream; `loss`; `flagged`; `channel`, the largest contributor to a
            flagged event; and those of `time`, `run`, `lumi_block` and `event` that the input has.

        Raises
        ------
        InputError
            If the events precede earlier ones or have other time and counter columns, or as in `Monitor.score`.
        """
        sources = find_tables("events", table)
        if len(sources) > 1:
            raise InputError(f"events: this names {len(sources)} tables. Give them one at a time.")
        events = read_events(sources[0], self._monitor.model.config.layout)
        keys = events.keys | {"row": events.keys["row"] + self._pushed_count}
        if self._keys:
            self._validate_continuation(keys)
            keys = {name: np.concatenate([self._keys[name], column]) for name, column in keys.items()}
        self._keys, self._values = keys, np.vstack([self._values, events.values])
        self._pushed_count += len(events.values)
        return self._emit_events(flush=False)

    def close(self) -> pd.DataFrame:
        """Flush the stream. Events that are pushed afterwards start a new sequence.

        Returns
        -------
        DataFrame
            The pending events, as from `push`.
        """
        return self._emit_events(flush=True)

    def _validate_continuation(self, keys: dict[str, np.ndarray]) -> None:
        if set(keys) != set(self._keys):
            raise InputError(
                f"events: the stream began with {', '.join(self._keys)}, and these have {', '.join(keys)}."
            )
        sort_keys = [name for name in ("run", "time") if name in keys]
        if [keys[name][0] for name in sort_keys] < [self._keys[name][-1] for name in sort_keys]:
            raise InputError("events: these are earlier than the last ones. A stream must go forward.")

    def _emit_events(self, *, flush: bool) -> pd.DataFrame:
        """Score the events that have their full context, or all if `flush`, and trim the buffer."""
        config, context_length = self._monitor.model.config, self._monitor.model.context_length
        stop = trim_count = event_count = len(self._values)
        sequence_starts = find_sequence_starts(self._keys, config.gap_ns) if event_count else np.zeros(1, int)
        if not flush:
            last_start = sequence_starts[-1]
            tiled_count = (event_count - last_start) // config.window * config.window
            stop = max(self._emitted_count, last_start + max(0, tiled_count - context_length))
            trim_count = max(last_start, stop - context_length)
        rows = slice(self._emitted_count, stop)
        losses, top_channels = np.empty(0, np.float32), np.empty((0, TOP_CHANNEL_COUNT), int)
        if stop > self._emitted_count:
            losses, top_channels = self._predictor.compute_losses(self._values, sequence_starts)
        flagged = losses[rows] > self._monitor.threshold
        channel = pd.Categorical.from_codes(np.where(flagged, top_channels[rows, 0], -1), self._monitor.channels)
        events = pd.DataFrame({name: column[rows] for name, column in self._keys.items()})
        self._keys = {} if flush else {name: column[trim_count:] for name, column in self._keys.items()}
        self._values, self._emitted_count = self._values[trim_count:], stop - trim_count
        return events.assign(loss=losses[rows], flagged=flagged, channel=channel)


def load_monitor(out: str | Path, device: str = "cpu") -> Monitor:
    """Load the model that a `lar` run saved.

    Parameters
    ----------
    out : str or Path
        The run directory, or its monitor.npz.
    device : str
        The torch device on which to score, such as "cuda".

    Returns
    -------
    Monitor

    Raises
    ------
    InputError
        If the file is missing or damaged, is not a monitor, or has a later format.
    """
    with MONITOR_SCHEMA.open(out, "model") as content:
        return Monitor(decode_model(content), content["threshold"], content["good_losses"], device)
