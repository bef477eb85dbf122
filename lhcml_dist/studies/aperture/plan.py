"""Planning and execution of the aperture study."""

from collections.abc import Sequence

import pandas as pd

from lhcml_dist.engines.resources import Needs, Resources
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats import sixdesk
from lhcml_dist.formats.headers import check_columns
from lhcml_dist.formats.sources import Source, exclude_sources, find_sources
from lhcml_dist.formats.tables import find_tables, join_tables
from lhcml_dist.studies.aperture import curves, naming, points, reading, results
from lhcml_dist.studies.aperture.settings import ApertureSettings
from lhcml_dist.studies.base import Outcome, Plan, RunContext, Tables
from lhcml_dist.studies.each_file import get_size_within_limit, read_each

_TABLE_NAMES = ("outliers", "studies", "points", "confusion", "learning", "extrapolation", "bands", "curves")
_EMPTY_TABLE_COLUMNS = {"outliers": ["seed", "angle", "da"], "extrapolation": ["file", "da", "low", "high"]}
"""These tables are written even if the input has no rows of their kind."""
_FILES_PER_UNIT = 250


def plan(settings: ApertureSettings, resources: Resources) -> Plan:
    truth_sources = [] if settings.truth is None else find_tables("truth", settings.truth)
    file_sources = exclude_sources(find_sources("files", settings.files, sixdesk.is_aperture_file), truth_sources)
    sources = _exclude_summary_files(file_sources)
    if not sources:
        raise InputError(
            f"files: {format_list(file_sources or truth_sources, 3)} holds no apertures by seed. "
            "Give the DAres files or da.tfs."
        )
    inputs = {"files": file_sources}
    if scan_sources := exclude_sources(naming.find_scan_files(sources), file_sources):
        inputs["angles"] = scan_sources
    naming.compute_angle_steps(sources, file_sources + scan_sources, settings.angles, [])  # rejects an incomplete scan
    if truth_sources:
        inputs["truth"] = truth_sources
        check_columns(truth_sources[:1], points.TRUTH_COLUMNS)
    sizes = [get_size_within_limit(source, reading.MAX_FILE_BYTES) for source in sources]
    needs = Needs(400_000_000 + 4 * sum(sizes), 400_000_000 + 8 * max(sizes))
    return ApertureRun.create_plan(settings, resources, inputs, needs, [f"{name}.parquet" for name in _TABLE_NAMES])


def _exclude_summary_files(sources: Sequence[Source]) -> list[Source]:
    return [source for source in sources if not (source.path and sixdesk.is_summary_file(source.path))]


class ApertureRun(RunContext[ApertureSettings]):
    def execute(self) -> Outcome:
        settings = self.settings
        sources = _exclude_summary_files(self.inputs["files"])
        if summary_count := len(self.inputs["files"]) - len(sources):
            self.notes.append(f"skipped {summary_count} files that only summarise others")
        rows = self._read_rows(sources)
        tables = {name: pd.DataFrame(columns=columns, dtype=float) for name, columns in _EMPTY_TABLE_COLUMNS.items()}
        if not rows["is_curve"].all():
            tables.update(self._detect_outliers(rows[~rows["is_curve"]], sources))
        if rows["is_curve"].any():
            tables.update(self._extrapolate_curves(rows[rows["is_curve"]], sources))
        summary = {
            "method": settings.method,
            "detector": settings.detector,
            "fit_turns": settings.fit_turns,
            **results.summarize_tables(tables),
        }
        self.notes = list(dict.fromkeys(self.notes))
        return self.create_outcome(results.format_verdict(summary, tables), summary, tables)

    def _read_rows(self, sources: Sequence[Source]) -> pd.DataFrame:
        """Return the rows of `reading.read_rows` that have a valid aperture."""
        column, amplitude = self.settings.column, self.settings.amplitude
        rows, file_notes, self.set_aside = read_each(
            self.work, "Files", sources, reading.read_rows, column, amplitude, files_per_unit=_FILES_PER_UNIT
        )
        self.notes += file_notes
        if negated_count := rows["is_negated"].sum():
            self.notes.append(
                f"{negated_count:,} negative values of alost1 flag a large correction; their magnitude is used"
            )
        if invalid_count := rows["da"].isna().sum():
            self.notes.append(
                f"left out {invalid_count:,} values that are not apertures: empty, negative, or 0 for no loss found"
            )
            rows = rows[rows["da"].notna()]
        return rows.astype({"seed": int}) if (rows["seed"] % 1 == 0).all() else rows

    def _detect_outliers(self, rows: pd.DataFrame, sources: Sequence[Source]) -> Tables:
        input_sources = [*self.inputs["files"], *self.inputs.get("angles", ())]
        angle_steps = naming.compute_angle_steps(sources, input_sources, self.settings.angles, self.notes)
        columns = {
            "study": naming.get_study_names(rows, sources),
            "seed": rows["seed"],
            "angle": rows["x"] * angle_steps[rows["input"]],
            "da": rows["da"],
        }
        truth = join_tables(self.inputs["truth"], self.notes) if "truth" in self.inputs else None
        detector, seed = self.settings.detector, self.settings.seed
        return points.detect_outliers(pd.DataFrame(columns), detector, truth, seed, self.notes)

    def _extrapolate_curves(self, rows: pd.DataFrame, sources: Sequence[Source]) -> Tables:
        settings = self.settings
        curve_rows = rows[["seed", "da"]].assign(
            turns=rows["x"],
            file=pd.Index([source.name for source in sources])[rows["input"]],
            case=naming.get_study_names(rows, sources).astype(str),
        )
        return curves.extrapolate_curves(
            self.work, curve_rows, settings.fit_turns, settings.predict_turns, settings.method, self.notes
        )
