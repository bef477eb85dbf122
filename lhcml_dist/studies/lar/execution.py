"""Executes a calorimeter job: builds the series, trains or reuses a model, scores the data and derives vetoes."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.good_runs import GoodRuns, format_good_runs_xml, read_good_runs
from lhcml_dist.learn.calorimeter.threshold import estimate_threshold
from lhcml_dist.store.files import write_text
from lhcml_dist.store.segments import SegmentStore
from lhcml_dist.studies.base import Outcome, RunContext
from lhcml_dist.studies.lar import results
from lhcml_dist.studies.lar.artifact import MONITOR_FILE
from lhcml_dist.studies.lar.events import infer_layout
from lhcml_dist.studies.lar.intervals import is_in_intervals, read_intervals
from lhcml_dist.studies.lar.layout import Layout
from lhcml_dist.studies.lar.model import Model, ModelConfig
from lhcml_dist.studies.lar.monitor import Monitor
from lhcml_dist.studies.lar.scoring import ScoredSeries, SeriesScorer
from lhcml_dist.studies.lar.series import SERIES_STORE, Series, build_series
from lhcml_dist.studies.lar.settings import LarSettings
from lhcml_dist.studies.lar.training import calibrate_model, train_model
from lhcml_dist.studies.lar.training_data import estimate_gap, load_training_data
from lhcml_dist.studies.lar.vetoes import find_vetoes

GOOD_RUNS_FILE = "good_runs.xml"


@dataclass(kw_only=True)
class LarRun(RunContext[LarSettings]):
    """One execution of the calorimeter study."""

    device: str
    layout: Layout
    saved_monitor: Monitor | None
    summary: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def execute(self) -> Outcome:
        monitor_path = self.directory / MONITOR_FILE
        if not self.saved_monitor or monitor_path.exists():
            return self._run_stages()
        # `model` may be this very path, which has just been archived. An interrupted run needs it to resume.
        self.saved_monitor.save(monitor_path)
        try:
            return self._run_stages()
        except InputError:
            monitor_path.unlink()  # so that the archived results can be restored
            raise

    def _run_stages(self) -> Outcome:
        if not self.saved_monitor:
            self.layout = infer_layout(self.inputs["train"][0], self.layout, self.notes)
        grl = read_good_runs(self.inputs["grl"]) if "grl" in self.inputs else None
        bursts = read_intervals(self.inputs.get("bursts", []), self.layout, self.notes)
        train, data = self._build_series()
        self.summary["channels"] = list(self.layout.columns or ())
        if self.saved_monitor:
            model, good_losses = self._reuse_model(self.saved_monitor.model, data), self.saved_monitor.good_losses
        else:
            model, good_losses = self._fit_model(train, grl, bursts)
        scorer = SeriesScorer(self.work, model, self.device)
        if self.settings.burst_recall:
            scored_train = scorer.score_series("Known bursts", train)
            threshold, origin = _fit_burst_threshold(
                scored_train, bursts, self.settings.burst_recall, self.settings.consecutive
            )
        else:
            threshold, origin = self._select_threshold(model, good_losses)
        Monitor(model, threshold, good_losses).save(self.directory / MONITOR_FILE)
        self.summary |= {"threshold_from": origin, "threshold": threshold, "method": model.config.method}
        scored_files = scorer.score_series("Scores", data)
        self.tables["histogram"] = results.build_histogram(good_losses, scored_files, threshold)
        if scored_files:
            self._derive_vetoes(scorer, scored_files, threshold, bursts)
            self._add_diagnostics(scored_files, train, bursts, model.config.window)
            self._write_good_runs(grl)
        self.notes = list(dict.fromkeys(self.notes))
        return self.create_outcome(results.format_verdict(self.summary), self.summary, self.tables)

    def _build_series(self) -> tuple[list[Series], list[Series]]:
        """Return the series of `train` and of `data`. An unreadable file of `data` is set aside."""
        train_count = len(self.inputs.get("train", []))
        sources = [*self.inputs.get("train", []), *self.inputs.get("data", [])]
        store = SegmentStore((self.directory / SERIES_STORE).absolute())
        series_by_index, failures = build_series(self.work, store, sources, self.layout)
        train = [series for index, series in series_by_index.items() if index < train_count]
        data = [series for index, series in series_by_index.items() if index >= train_count]
        if failures and (len(train) < train_count or not data):
            raise InputError(failures[min(failures)])
        self.set_aside |= {sources[index].name: reason for index, reason in failures.items()}
        for index, series in series_by_index.items():
            if "bursts" in self.inputs:
                require_times(series.name, series.key_names)
            if "grl" in self.inputs and index < train_count:
                require_blocks(series.name, series.key_names)
            self.notes += series.notes
        train_segments = {series.segment for series in train}
        if shared_names := [series.name for series in data if series.segment in train_segments]:
            self.notes.append(f"{format_list(shared_names, 5)}: also trained on, so a fault in it may pass for normal")
        store.publish_manifest({"index": [[series.name, series.segment] for series in (*train, *data)]})
        return train, data

    def _resolve_gap(self, series_list: Sequence[Series], saved_gap_ns: int = 0) -> int:
        if self.settings.gap:
            return round(self.settings.gap * 1e9)
        return saved_gap_ns or estimate_gap(series_list)

    def _reuse_model(self, model: Model, data: Sequence[Series]) -> Model:
        return replace(model, config=replace(model.config, gap_ns=self._resolve_gap(data, model.config.gap_ns)))

    def _fit_model(self, train: Sequence[Series], grl: GoodRuns | None, bursts: np.ndarray) -> tuple[Model, np.ndarray]:
        """Return the calibrated model and the losses of the held-out events."""
        settings, gap_ns = self.settings, self._resolve_gap(train)
        config = ModelConfig(self.layout, settings.method, settings.window, settings.hidden, settings.latent, gap_ns)
        training_data = load_training_data(train, config, settings.train_events, grl, bursts, self.notes)
        model, epochs = train_model(
            self.work,
            training_data,
            config,
            max_epochs=settings.epochs,
            patience=settings.patience,
            learning_rate=settings.learning_rate,
            seed=settings.seed,
            device=self.device,
        )
        self.tables["epochs"] = epochs
        self.summary |= {"good_events": len(training_data.values), "held_out_loss": epochs["held_out"].min()}
        return calibrate_model(self.work, model, training_data, self.device)

    def _select_threshold(self, model: Model, good_losses: np.ndarray) -> tuple[float, str]:
        """Return the threshold, and its origin for the summary."""
        if self.settings.threshold:
            return self.settings.threshold, "given"
        if self.saved_monitor and "false_alarms" not in self.settings.model_fields_set:
            return self.saved_monitor.threshold, "the saved model"
        rate = self.settings.false_alarms
        threshold, method = estimate_threshold(good_losses, rate, use_prior=model.calibration is not None)
        return threshold, f"a false-alarm rate of {rate:g}, {method} {len(good_losses):,} held-out good events"

    def _derive_vetoes(
        self, scorer: SeriesScorer, scored_files: Sequence[ScoredSeries], threshold: float, bursts: np.ndarray
    ) -> None:
        channels, consecutive = self.summary["channels"], self.settings.consecutive
        margin_ns = round(self.settings.margin * 1e9)
        vetoes = [find_vetoes(scored, threshold, channels, consecutive, margin_ns) for scored in scored_files]
        self.tables |= results.build_veto_tables(vetoes, self.settings.block_share)
        self.tables["timeline"] = results.build_timeline(scored_files)
        self.tables["examples"] = results.build_examples(scorer, vetoes, self.tables["windows"], channels)
        self.summary |= results.summarize_vetoes(self.tables["files"], self.tables["blocks"])
        self.summary |= results.evaluate_vetoes(vetoes, bursts)

    def _add_diagnostics(
        self, scored_files: Sequence[ScoredSeries], train: Sequence[Series], bursts: np.ndarray, window: int
    ) -> None:
        """Add a note for each sign that the settings do not suit the data."""
        for scored in scored_files:
            if len(scored.sequence_starts) > max(1, len(scored.losses) / window):
                self.notes.append(
                    f"{scored.series.name}: gaps cut it into sequences shorter than a window, where slow faults "
                    "cannot be detected; raise gap"
                )
        if self.summary["flagged"] > 0.9 * self.summary["events"]:
            self.notes.append(
                "nearly every event is flagged, so the training data may be of other conditions than these"
            )
        if (
            len(bursts)
            and "known" not in self.summary
            and not any(is_in_intervals(series.read_array("time"), bursts).any() for series in train)
        ):
            self.notes.append("none of the known bursts falls among these events; check their time zone and unit")

    def _write_good_runs(self, grl: GoodRuns | None) -> None:
        blocks = self.tables["blocks"]
        if len(blocks):
            write_text(
                self.directory / GOOD_RUNS_FILE, format_good_runs_xml(results.remove_bad_blocks(blocks, grl), "lar")
            )
        if grl is not None and (unlisted_runs := sorted(set(blocks["run"]) - set(grl))):
            self.notes.append(
                f"run {format_list(unlisted_runs, 8)}: not in the given Good Run List, and so not in {GOOD_RUNS_FILE}"
            )


def require_times(source: object, roles: Collection[str]) -> None:
    if "time" not in roles:
        raise InputError(f"bursts: {source} has no times to match them with. Name its column with time.")


def require_blocks(source: object, roles: Collection[str]) -> None:
    if "run" not in roles or "lumi_block" not in roles:
        raise InputError(f"grl: {source} has no columns run and lumi_block. Name them with names, or leave grl out.")


def _fit_burst_threshold(
    scored_files: Sequence[ScoredSeries], bursts: np.ndarray, recall: float, consecutive: int
) -> tuple[float, str]:
    """Return the highest threshold at which a fraction `recall` of `bursts` makes a veto window, and its origin."""
    limits = []
    for scored in scored_files:
        times = scored.series.read_array("time")
        order = np.argsort(times, kind="stable")
        for start, stop in np.searchsorted(times[order], bursts):
            if stop > start:
                rows = order[start:stop]
                losses = scored.losses[max(0, rows.min() - consecutive + 1) : rows.max() + consecutive]
                windows = np.lib.stride_tricks.sliding_window_view(losses, min(consecutive, len(losses)))
                limits.append(float(windows.min(1).max()))
    if not limits:
        raise InputError("burst_recall: none of the known bursts holds events of train.")
    return 0.999 * sorted(limits)[-math.ceil(recall * len(limits))], f"{len(limits)} known bursts"
