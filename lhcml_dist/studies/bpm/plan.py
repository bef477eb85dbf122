"""Planning and execution of the bpm study."""

import pandas as pd

from lhcml_dist.engines.resources import Needs, Resources
from lhcml_dist.formats import kicks
from lhcml_dist.formats.headers import check_columns
from lhcml_dist.formats.sources import find_sources
from lhcml_dist.formats.twiss import check_monitors_in_model, find_model, read_element_positions
from lhcml_dist.runtime.libraries import get_library_version
from lhcml_dist.store.files import write_text
from lhcml_dist.studies.base import Outcome, Plan, RunContext
from lhcml_dist.studies.bpm import results
from lhcml_dist.studies.bpm.detectors import apply_outlier_detector
from lhcml_dist.studies.bpm.scoring import ScoringOptions, denoise_file, score_file
from lhcml_dist.studies.bpm.settings import BpmSettings
from lhcml_dist.studies.each_file import get_size_within_limit, read_each

_FAULT_LIST_DIRECTORY, _PERSISTENT_LIST_FILE, _DENOISED_DIRECTORY = "bad_bpms", "bad_bpms.txt", "denoised"
_BPMS_COLUMNS = [
    *("file", "plane", "name", "faulty", "reason", "score", "bunch"),
    *("s", "tune", "amplitude", "phase", "noise", "analysed", "unit"),
]
_BASE_MEMORY = 400_000_000


def plan(settings: BpmSettings, resources: Resources) -> Plan:
    sources = find_sources("files", settings.files, kicks.is_kick_file)
    inputs = {"files": sources}
    if settings.model is not None:
        inputs["model"] = [find_model("model", settings.model)]
        check_columns(inputs["model"], ["s"])
    max_size = max(get_size_within_limit(source, kicks.MAX_FILE_BYTES) for source in sources)
    file_memory = 5 * max_size + 12 * min(max_size, 100_000_000)
    driver_memory = _BASE_MEMORY + 500_000 * len(sources)
    outputs = ["bpms.parquet", "monitors.parquet", _FAULT_LIST_DIRECTORY, _PERSISTENT_LIST_FILE]
    if settings.denoise:
        driver_memory += file_memory
        outputs.append(_DENOISED_DIRECTORY)
    return BpmRun.create_plan(settings, resources, inputs, Needs(driver_memory, _BASE_MEMORY + file_memory), outputs)


class BpmRun(RunContext[BpmSettings]):
    def execute(self) -> Outcome:
        bpms = self._score_files()
        if self._options.use_published_cuts:
            self.work.record_versions({"sklearn": get_library_version("sklearn")})
            bpms = apply_outlier_detector(bpms, self.settings.method, self.settings.seed)
        bpms["faulty"] = bpms["score"] > 1
        monitors = results.aggregate_by_monitor(bpms, self.settings.persistent)
        persistent_names = monitors.loc[monitors["persistent"], "name"].unique().tolist()
        self._write_outputs(bpms, persistent_names)
        summary = {
            "method": self.settings.method,
            "files": bpms["input"].nunique(),
            "monitors": bpms["name"].nunique(),
            "faulty": int(bpms["faulty"].sum()),
            "verdicts": len(bpms),
            "persistent": persistent_names,
        }
        verdict = results.format_verdict(summary, has_several_kicks=monitors["kicks"].max() > 1)
        return self.create_outcome(verdict, summary, {"bpms": bpms[_BPMS_COLUMNS], "monitors": monitors})

    @property
    def _options(self) -> ScoringOptions:
        settings = self.settings
        return ScoringOptions(settings.method != "residual", settings.unit, settings.max_peak / 1000, settings.turns)

    def _score_files(self) -> pd.DataFrame:
        # The model is read first, so that an invalid one fails before any file is scored.
        model_positions = read_element_positions(self.inputs["model"][0]) if "model" in self.inputs else None
        sources = self.inputs["files"]
        bpms, self.notes, self.set_aside = read_each(self.work, "Kicks", sources, score_file, self._options)
        bpms["file"] = pd.Index([source.name for source in sources])[bpms["input"]]
        bpms["analysed"] = pd.Index(map(kicks.is_harmonic_analysis, sources))[bpms["input"]]
        if model_positions is not None:
            bpms["s"] = bpms["name"].str.upper().map(model_positions)
            names = bpms["name"].unique()
            check_monitors_in_model(
                names, model_positions.index, self.inputs["model"][0], self.notes, "are still scored"
            )
        return bpms

    def _write_outputs(self, bpms: pd.DataFrame, persistent_names: list[str]) -> None:
        sources = self.inputs["files"]
        write_text(self.directory / _PERSISTENT_LIST_FILE, "".join(f"{name}\n" for name in persistent_names))
        results.write_fault_lists(self.directory / _FAULT_LIST_DIRECTORY, bpms, sources)
        if self.settings.method == "paper":
            results.write_forest_tables(self.directory / _FAULT_LIST_DIRECTORY, bpms)
        if self.settings.denoise:
            for index in bpms.loc[~bpms["analysed"], "input"].unique():
                path = self.directory / _DENOISED_DIRECTORY / results.get_output_name(sources[index])
                kicks.write_turns(path, denoise_file(sources[index], self._options))
