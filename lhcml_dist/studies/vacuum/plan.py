"""Planning and execution of a vacuum job."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.engines.resources import Resources
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.headers import check_columns
from lhcml_dist.formats.tables import find_tables, join_tables
from lhcml_dist.learn.traces.pressure import compute_anomaly_scores
from lhcml_dist.model_selection.saved_model import MODEL_FILE_NAME, Model, load_study_model
from lhcml_dist.studies.base import Outcome, Plan, RunContext
from lhcml_dist.studies.logged_variables import (
    add_set_aside_reasons,
    check_logs,
    estimate_needs,
    read_logs,
    select_log_sources,
)
from lhcml_dist.studies.vacuum.fills import Fill, build_fills, match_labels
from lhcml_dist.studies.vacuum.settings import VacuumSettings
from lhcml_dist.studies.vacuum.training import TrainingResult, compute_model_input, train_ensemble, train_paper_model

_DOWNSAMPLING_FACTOR = 10


def plan(settings: VacuumSettings, resources: Resources) -> Plan:
    table_settings = {"data": settings.data, "labels": settings.labels}
    inputs = {key: find_tables(key, value) for key, value in table_settings.items() if value is not None}
    if settings.model is not None:
        _, inputs["model"] = load_study_model(settings.model, "vacuum")
    check_logs(select_log_sources(inputs))
    check_columns(inputs.get("labels", []), ["fill", "gauge", "label"])
    outputs = [MODEL_FILE_NAME, "gauges.parquet", "fills.parquet", "scores.parquet"]
    return VacuumRun.create_plan(settings, resources, inputs, estimate_needs(select_log_sources(inputs)), outputs)


class VacuumRun(RunContext[VacuumSettings]):
    def execute(self) -> Outcome:
        model, summary, tables, training = None, dict[str, Any](), {}, None
        method = self.settings.method if "labels" in self.inputs else "anomaly"
        if self.settings.model is not None:
            model, _ = load_study_model(self.settings.model, "vacuum")
            method = model.about["method"]
        with add_set_aside_reasons(self.set_aside):
            fills = self._read_fills()
            self._check_intensity(fills, method, model)
            x = compute_model_input(fills, method)
            trace_keys = [(fill.name, gauge) for fill in fills for gauge in fill.gauges]
            traces = pd.DataFrame(trace_keys, columns=["fill", "gauge"])
            if "labels" in self.inputs:
                traces["label"] = match_labels(traces, join_tables(self.inputs["labels"], self.notes), self.notes)
                training = self._train_model(x, traces, all(fill.intensity is not None for fill in fills))
                model, summary, tables = training.model, training.summary, {"scores": training.fold_scores}

        traces["score"] = compute_anomaly_scores(x) if model is None else model.predict_matrix(x)["probabilities"][:, 1]
        if training is not None:
            traces.loc[traces["label"].notna(), "score"] = training.out_of_fold_scores
        if model is not None:
            traces["flagged"] = traces["score"] >= model.threshold
            summary |= {"threshold": model.threshold, "flagged": int(traces["flagged"].sum())}
            model.save(self.directory / MODEL_FILE_NAME)
        summary |= {"method": method, "fills": len(fills), "traces": len(traces)}
        tables = {"gauges": _build_gauge_table(traces, fills), "fills": _build_fill_table(fills), **tables}
        return self.create_outcome(_format_verdict(summary, tables["gauges"]), summary, tables)

    def _read_fills(self) -> list[Fill]:
        files = read_logs(
            self.work, select_log_sources(self.inputs), self.settings.timezone, self.notes, self.set_aside
        )
        return build_fills(files, self.settings.gauges, self.notes)

    def _check_intensity(self, fills: Sequence[Fill], method: str, saved_model: Model | None) -> None:
        """Note the fills without a beam intensity, or raise InputError if `saved_model` was trained with it."""
        fill_names = [fill.name for fill in fills if fill.intensity is None]
        if not fill_names or method == "paper":
            return
        if saved_model is not None and saved_model.about["uses_beam"]:
            raise InputError(
                f"data: this model needs the beam's intensity, which fill {format_list(fill_names, 5)} lacks. "
                "Export it too."
            )
        self.notes.append(
            f"fill {format_list(fill_names, 5)}: without the beam's intensity, "
            "a rise that the beam causes may rank high"
        )

    def _train_model(self, x: np.ndarray, traces: pd.DataFrame, uses_beam: bool) -> TrainingResult:
        settings, labels = self.settings, traces["label"].to_numpy()
        if settings.method == "paper":
            return train_paper_model(
                self.work,
                x,
                labels,
                self.notes,
                recall=settings.recall,
                fold_count=settings.folds,
                trial_count=settings.trials,
                seed=settings.seed,
            )
        return train_ensemble(
            self.work,
            x,
            labels,
            traces["fill"].to_numpy(str),
            self.notes,
            uses_beam=uses_beam,
            recall=settings.recall,
            max_fold_count=settings.folds,
            seed=settings.seed,
        )


def _downsample_trace(values: np.ndarray | None) -> np.ndarray:
    if values is None:
        return np.empty(0, np.float32)
    return values.reshape(-1, _DOWNSAMPLING_FACTOR).mean(1).astype(np.float32)


def _build_gauge_table(traces: pd.DataFrame, fills: Sequence[Fill]) -> pd.DataFrame:
    """Add each trace's rank within its fill and its pressure, and sort by fill and rank."""
    gauges = traces.assign(pressure=[10 ** _downsample_trace(trace) for fill in fills for trace in fill.log_pressures])
    gauges.insert(2, "rank", gauges.groupby("fill")["score"].rank(method="first", ascending=False).astype(int))
    return gauges.iloc[np.lexsort((gauges["rank"], pd.factorize(gauges["fill"])[0]))].reset_index(drop=True)


def _build_fill_table(fills: Sequence[Fill]) -> pd.DataFrame:
    rows = [
        (fill.name, fill.hours, len(fill.gauges), _downsample_trace(fill.intensity), _downsample_trace(fill.energy))
        for fill in fills
    ]
    return pd.DataFrame(rows, columns=["fill", "hours", "gauges", "intensity", "energy"])


def _format_verdict(summary: dict[str, Any], gauges: pd.DataFrame) -> str:
    top_row = gauges.loc[gauges["score"].idxmax()]
    top_trace = f"{top_row['gauge']} in fill {top_row['fill']}"
    if "flagged" not in summary:
        return f"Without labels, {len(gauges):,} traces are ranked by their unexplained rise. First: {top_trace}."
    verdict = f"{summary['flagged']:,} of {summary['traces']:,} traces show signs of heating"
    verdict += f"; first, {top_trace}." if summary["flagged"] else "."
    if "recall" not in summary:
        return verdict
    scope = "on unseen fills" if summary["whole_fills"] else "within fills that were also trained on"
    return (
        f"{verdict} In cross-validation {scope}, "
        f"recall is {summary['recall']:.2f} at precision {summary['precision']:.2f}."
    )
