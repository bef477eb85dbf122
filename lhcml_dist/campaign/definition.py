"""The campaign file: its settings, its stages and their dependency order."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from lhcml_dist.campaign.history import History
from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.formats.suffixes import is_table
from lhcml_dist.formats.yaml_text import normalize_key, read_yaml_mapping
from lhcml_dist.keys import OneOrMore, Role, SettingsModel, validate_settings
from lhcml_dist.runtime.jobs import Job, make_job, resolve_relative_paths
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.store.object_store import open_object_store
from lhcml_dist.store.remote import is_url
from lhcml_dist.studies.base import find_study
from lhcml_dist.studies.nightly import Nightly

_STAGE_INPUT_PATTERN = re.compile(r"stage:\s*([^/]+)(?:/(.+))?")


def _validate_pattern(pattern: str) -> str:
    try:
        group_count = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    if group_count != 1:
        raise ValueError("it needs exactly one group in parentheses")
    return pattern


class NotifySettings(SettingsModel):
    """The keys under `notify` in a campaign file."""

    command: str | list[str] | None = None
    """A command that reads new findings as JSON from standard input. It runs in the campaign file's directory."""
    webhook: str | None = Field(default=None, repr=False)
    """A URL to post the same JSON to, or $NAME to read the URL from an environment variable."""


class CampaignSettings(SettingsModel):
    """The top-level keys of a campaign file."""

    out: str = Field(min_length=1)
    """Where results are published: a directory, or s3://BUCKET/PREFIX."""
    work: str | None = None
    """Cache directory. On a cluster it must be on a shared filesystem. Default: out/work, or for S3 lhcml-work beside
    the campaign file."""
    stages: dict[str, dict[str, Any]] = Field(min_length=1)
    """For each name, a study with its keys, as in `tubes: {study: nplm, reference: good.csv, data: runs}`."""
    settle_seconds: float = Field(300, ge=0)
    """Minimum age of an input file. A younger one may be incomplete, and is deferred to the next run."""
    alpha: float = Field(0.01, gt=0, lt=1)
    """Family-wise error rate: the probability that any of one night's tests on good data gives a finding."""
    lock_seconds: float = Field(300, ge=1)
    """Time from the last heartbeat until the lock of a run on another machine expires."""
    notify: NotifySettings = NotifySettings()
    """A command or a webhook to call when there are new findings."""
    cluster: str | None = None
    """The default cluster profile of the stages."""
    workers: int | None = Field(None, ge=0)
    """The default worker count of the stages."""


class StageSettings(SettingsModel):
    """The keys of a stage, apart from those of its study."""

    study: str
    """The study that this stage runs."""
    over: str | None = None
    """The key whose files arrive over time. Default: the one that the study declares, if any."""
    partition: Literal["fill", "run", "day", "file", "none"] | None = None
    """How inputs are grouped. none runs the stage as a whole. Default: as the study declares."""
    pattern: Annotated[str, AfterValidator(_validate_pattern)] | None = None
    """A regular expression whose one group extracts the partition from an input's name."""
    after: OneOrMore[str] = []  # noqa: RUF012
    """Stages that must have finished a partition before this stage processes it."""
    removed: Literal["drop", "keep"] | None = None
    """Whether the next version drops or keeps the results of a deleted input. Default: keep for files; a stage that
    reads another stage's table has that stage's partitions."""


class StageInput(NamedTuple):
    """A reference to another stage's table or, if `table` is None, to its run directory."""

    stage: str
    table: str | None


@dataclass(frozen=True)
class Stage:
    """One study of a campaign, with its settings."""

    name: str
    settings: StageSettings
    job_keys: Mapping[str, Any]
    """The study's keys, `cluster` and `workers`, as written in the file."""
    stage_inputs: Mapping[str, StageInput]
    nightly: Nightly | None
    """None for a stage that runs as a whole."""
    base_directory: Path
    """The campaign file's directory."""
    origin: str
    """The prefix of error messages."""
    work_directory: Path

    @property
    def partition(self) -> str:
        return "none" if self.nightly is None else self.settings.partition or self.nightly.partition

    @property
    def partitioned_stage_input(self) -> StageInput | None:
        """The upstream table whose partitions are this stage's inputs, if there is one."""
        return self.stage_inputs.get(self.nightly.input_key) if self.nightly else None

    @property
    def runs_per_partition(self) -> bool:
        """Whether each partition's files are processed jointly, in one run per partition."""
        return self.nightly is not None and not self.nightly.rows

    @property
    def keeps_removed(self) -> bool:
        if self.settings.removed:
            return self.settings.removed == "keep"
        return self.partitioned_stage_input is None

    @property
    def upstream_names(self) -> list[str]:
        return [*self.settings.after, *(stage_input.stage for stage_input in self.stage_inputs.values())]

    @cached_property
    def path_keys(self) -> list[str]:
        """The study's keys that this stage sets to paths."""
        return self.job.settings.get_path_keys(self.job_keys)

    @cached_property
    def fit_input_keys(self) -> list[str]:
        """The study's path keys for training data or references, whether this stage sets them or not."""
        declared = self.job.study.nightly()
        if self.nightly is None or declared is None or declared.input_key != self.nightly.input_key:
            return []  # nothing is frozen for a stage that is partitioned only by `over`
        settings = self.job.settings
        fit_values = {key: self.job_keys.get(key) for key in settings.get_keys_with_role(Role.FIT)}
        return [key for key in settings.get_path_keys(fit_values) if key not in (declared.input_key, *declared.saved)]

    @cached_property
    def fit_only_keys(self) -> list[str]:
        """Those of `fit_input_keys` that this stage sets, and whose files are read only to create the fit."""
        reread_keys = self.nightly.reread if self.nightly else ()
        return [key for key in self.path_keys if key in self.fit_input_keys and key not in reread_keys]

    @property
    def has_fit(self) -> bool:
        """Whether the campaign freezes anything for this stage."""
        return bool(self.nightly and (self.fit_only_keys or self.nightly.saved.keys() - set(self.path_keys)))

    @cached_property
    def non_result_keys(self) -> list[str]:
        """The study's keys that affect no result."""
        return self.job.settings.get_keys_with_role(Role.PRESENTATION, Role.EXECUTION)

    @cached_property
    def job(self) -> Job:
        return self.make_job({})

    def make_job(self, overrides: Mapping[str, Any]) -> Job:
        overrides = {**overrides, "out": self.work_directory / "run"}
        return make_job(self.settings.study.lower(), self.job_keys, self.base_directory, overrides, self.origin)


@dataclass(frozen=True)
class Campaign:
    """A validated campaign file."""

    file: Path
    settings: CampaignSettings
    stages: dict[str, Stage]
    """In topological order."""
    work_directory: Path
    history: History


def load_campaign(file: str | Path, workers: int | None = None) -> Campaign:
    """Read and validate a campaign file.

    Parameters
    ----------
    file : str or Path
        The campaign's YAML file.
    workers : int, optional
        Overrides the worker count of every stage.

    Returns
    -------
    Campaign

    Raises
    ------
    InputError
        If a key of the campaign or of any stage is invalid, or the stages have a dependency cycle.
    """
    path = Path(file).expanduser().parent.resolve() / Path(file).name
    settings = _read_settings(path, str(file))
    output_location = resolve_relative_paths(settings.out.removeprefix("file://"), path.parent)
    if settings.work:
        work_directory = Path(resolve_relative_paths(settings.work, path.parent))
    elif is_url(output_location):
        work_directory = path.parent / "lhcml-work" / compute_digest(output_location)[:12]
    else:
        work_directory = Path(output_location, "work")
    stages = {}
    for name, stage_keys in settings.stages.items():
        keys = {"cluster": settings.cluster, "workers": settings.workers}
        keys |= {normalize_key(key): value for key, value in stage_keys.items()}
        if workers is not None:
            keys["workers"] = workers
        stages[name] = _parse_stage(name, keys, path.parent, f"{file}, stage {name}", work_directory / name)
    for stage in stages.values():
        _check_upstream(stage, stages)
    history = History(open_object_store(output_location, work_directory / ".copies"))
    return Campaign(path, settings, _sort_stages(stages, str(file)), work_directory, history)


def _read_settings(path: Path, origin: str) -> CampaignSettings:
    keys = read_yaml_mapping(path)
    if "study" in keys:
        raise InputError(f"{origin} is a job, not a campaign. Use lhcml run, or list it under stages.")
    if isinstance(keys.get("notify"), dict):
        notify_keys = {normalize_key(key): value for key, value in keys["notify"].items()}
        keys["notify"] = validate_settings(NotifySettings, notify_keys, f"{origin}, notify")
    return validate_settings(CampaignSettings, {key: value for key, value in keys.items() if value is not None}, origin)


def _parse_stage(name: str, keys: Mapping[str, Any], base_directory: Path, origin: str, work_directory: Path) -> Stage:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(f"{origin}: a stage's name becomes a directory name. Use letters, digits, _ and -.")
    job_keys = {key: value for key, value in keys.items() if value is not None}
    stage_keys = {key: job_keys.pop(key) for key in StageSettings.model_fields if key in job_keys}
    settings = validate_settings(StageSettings, stage_keys, origin)
    study = find_study(settings.study.lower())
    if "out" in job_keys:
        raise InputError(f"{origin}: a stage cannot set out. Remove it.")
    valid_keys = [*study.settings.model_fields, *StageSettings.model_fields, "cluster", "workers"]
    for key in job_keys:
        if key.partition(".")[0] not in valid_keys:
            raise InputError(f"{origin}: unknown key '{key}'. {suggest_choice(key, valid_keys)}")
    path_keys = study.settings.get_path_keys(job_keys)
    nightly = _select_nightly(study.nightly(), settings, path_keys, origin)
    matches = {key: _STAGE_INPUT_PATTERN.fullmatch(str(job_keys[key])) for key in path_keys}
    stage_inputs = {key: StageInput(*match.groups()) for key, match in matches.items() if match}
    stage = Stage(name, settings, job_keys, stage_inputs, nightly, base_directory, origin, work_directory)
    _ = stage.job  # validates the study's keys before any stage runs
    return stage


def _select_nightly(
    nightly: Nightly | None, settings: StageSettings, path_keys: list[str], origin: str
) -> Nightly | None:
    """Apply `over` and `partition` to the study's declaration. Return None if the stage runs as a whole."""
    if settings.over and settings.over not in path_keys:
        suggestion = suggest_choice(settings.over, path_keys)
        raise InputError(f"{origin}: over={settings.over} is not one of its inputs. {suggestion}")
    if settings.over and (nightly is None or nightly.input_key != settings.over):
        nightly = Nightly(settings.over, is_table, "file")
    if settings.partition == "none" or (nightly and nightly.input_key not in path_keys):
        nightly = None
    if nightly is None and (settings.partition not in (None, "none") or settings.pattern):
        raise InputError(f"{origin}: specify which key's files are partitioned, as in `over: data`.")
    return nightly


def _check_upstream(stage: Stage, stages: Mapping[str, Stage]) -> None:
    for name in stage.upstream_names:
        if name not in stages:
            raise InputError(f"{stage.origin}: there is no stage '{name}'. {suggest_choice(name, stages)}")
    for upstream in (stages[name] for name in stage.settings.after):
        partition_kinds = {member.partition for member in (stage, upstream) if not member.partitioned_stage_input}
        if len(partition_kinds - {"none"}) > 1:
            raise InputError(
                f"{stage.origin}: it is partitioned by {stage.partition} and {upstream.name} by {upstream.partition}, "
                "so after cannot match their partitions. Give both the same partition."
            )
    for key, (name, table) in stage.stage_inputs.items():
        is_partitioned_key = stage.nightly and stage.nightly.input_key == key
        if table is None and (stages[name].nightly or is_partitioned_key):
            raise InputError(f"{stage.origin}: {key} must name one of the tables, as in stage:{name}/TABLE.")


def _sort_stages(stages: Mapping[str, Stage], origin: str) -> dict[str, Stage]:
    sorter = TopologicalSorter({name: stage.upstream_names for name, stage in stages.items()})
    try:
        return {name: stages[name] for name in sorter.static_order()}
    except CycleError as error:
        raise InputError(f"{origin}: stages depend on each other in a cycle: {' > '.join(error.args[1])}.") from None
