"""The interface of a study. A package adds one by naming its class in the entry point group `lhcml_dist.studies`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.studies.settings import Seeded, Settings

if TYPE_CHECKING:
    import pandas as pd

    from lhcml_dist.engines.resources import Needs, Resources
    from lhcml_dist.engines.work import Work
    from lhcml_dist.formats.sources import Source
    from lhcml_dist.report.page import Page
    from lhcml_dist.studies.nightly import Nightly

type Tables = Mapping[str, pd.DataFrame]
type Inputs = Mapping[str, Sequence[Source]]


@dataclass(frozen=True)
class Outcome:
    """The result of a study's `execute`.

    Parameters
    ----------
    verdict : str
        The result in one or two sentences.
    summary : dict
        JSON values for summary.json.
    tables : mapping of str to DataFrame
        Each is written as NAME.parquet.
    notes : list of str
        Rows and columns that were dropped, and any other change made to the input.
    set_aside : dict
        The reason for each input that could not be used. Any entry gives exit status 3.
    """

    verdict: str
    summary: dict[str, Any]
    tables: Tables
    notes: list[str] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """A job whose settings and input metadata have been checked.

    Parameters
    ----------
    inputs : mapping of str to sequence of Source
        The files of each input setting. They identify the run, and are transferred with a batch job.
    needs : Needs
    outputs : list of str
        Names of the files that it may write in the run directory, including NAME.parquet for each table.
    execute : callable
        `execute(work, run_directory)` returns an Outcome. If it raises InputError, earlier results stay in place.
    code : sequence of str
        Fingerprints of the user's code.
    """

    inputs: Inputs
    needs: Needs
    outputs: list[str]
    execute: Callable[[Work, Path], Outcome]
    code: Sequence[str] = ()


@dataclass
class RunContext[StudySettings: Settings](ABC):
    """The state of one execution. A study subclasses it, and writes the stages of `execute` as methods."""

    settings: StudySettings
    inputs: Inputs
    resources: Resources
    work: Work
    directory: Path
    """The run directory."""
    notes: list[str] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)

    @abstractmethod
    def execute(self) -> Outcome:
        """Read the inputs, compute the units, and reduce them to tables."""

    @classmethod
    def create_plan(
        cls,
        settings: StudySettings,
        resources: Resources,
        inputs: Inputs,
        needs: Needs,
        outputs: list[str],
        code: Sequence[str] = (),
    ) -> Plan:
        """Return a Plan that executes an instance of this class."""

        def execute(work: Work, directory: Path) -> Outcome:
            return cls(settings, inputs, resources, work, directory).execute()

        return Plan(inputs, needs, outputs, execute, code)

    def create_outcome(self, verdict: str, summary: dict[str, Any], tables: Tables) -> Outcome:
        """Return an Outcome with this context's `notes` and `set_aside`."""
        return Outcome(verdict, summary, tables, self.notes, self.set_aside)


@dataclass(frozen=True)
class InputSplit:
    """Two sets of settings that override a job's, and give it disjoint parts of its input.

    Parameters
    ----------
    search, held_out : mapping
        The overrides for a sweep's trials, and for scoring its best trial.
    description : str
        The held-out part, as in "400 rows".
    """

    search: Mapping[str, Any]
    held_out: Mapping[str, Any]
    description: str


class Study[StudySettings: Settings, Simulation: Seeded](ABC):
    """Base of all studies. A subclass's docstring describes it in one line, and its module imports nothing heavy.

    Attributes
    ----------
    settings : type
        A subclass of Settings: the keys of a job.
    simulation : type
        A subclass of Seeded: the keys of `lhcml simulate`.
    version : int
        Increment it when code outside tasks would give other results. Campaigns then report theirs as outdated.
    libraries : sequence of str
        Top-level modules whose version shapes the results outside tasks.
    """

    settings: type[StudySettings]
    simulation: type[Simulation]
    version: int = 1
    libraries: Sequence[str] = ()

    @abstractmethod
    def plan(self, settings: StudySettings, resources: Resources) -> Plan:
        """Check a job, reading only directory listings and headers, since this also runs on a login node.

        Parameters
        ----------
        settings : Settings
        resources : Resources
            The CPUs, memory and GPUs of one node.

        Returns
        -------
        Plan

        Raises
        ------
        InputError
            For anything that the settings or the metadata show to be wrong.
        """

    @abstractmethod
    def report(self, summary: Mapping[str, Any], tables: Tables) -> Page:
        """Build the report from a finished run's summary and tables alone."""

    @abstractmethod
    def simulate(self, settings: Simulation, output_directory: Path, /) -> dict[str, Any]:
        """Write simulated inputs and their truth, and return the settings of a job that runs on them."""

    def nightly(self) -> Nightly | None:
        """Describe how a campaign runs it on new files alone. With None, any change reruns the whole stage."""
        return None

    def split_inputs(self, settings: StudySettings, metric: str, share: float, seed: int) -> InputSplit:
        """Hold out `share` of the input that the summary's `metric` is measured on, for a sweep to score its winner.

        Raises
        ------
        InputError
            With the reason, if that cannot be done.
        """
        raise InputError("this study has no input that can be held out")


class Packaged(Study[Any, Any]):
    """A study that is implemented by modules beside its class, each imported when it is needed.

    They are `plan` with the function `plan`, `report` with `page`, `simulate` with `simulate`, and optionally `nightly`
    with the constant `NIGHTLY` and `holdout` with `split_inputs`.
    """

    def plan(self, settings: Any, resources: Resources) -> Plan:
        return self._import_module("plan").plan(settings, resources)

    def report(self, summary: Mapping[str, Any], tables: Tables) -> Page:
        return self._import_module("report").page(summary, tables)

    def simulate(self, settings: Any, output_directory: Path, /) -> dict[str, Any]:
        return self._import_module("simulate").simulate(settings, output_directory)

    def nightly(self) -> Nightly | None:
        return self._import_module("nightly").NIGHTLY if self._has_module("nightly") else None

    def split_inputs(self, settings: Any, metric: str, share: float, seed: int) -> InputSplit:
        owner: Any = self._import_module("holdout") if self._has_module("holdout") else super()
        return owner.split_inputs(settings, metric, share, seed)

    def _has_module(self, name: str) -> bool:
        return find_spec(f"{type(self).__module__.rpartition('.')[0]}.{name}") is not None

    def _import_module(self, name: str) -> ModuleType:
        return import_module(f"..{name}", type(self).__module__)


@cache
def _find_entry_points() -> EntryPoints:
    return entry_points(group="lhcml_dist.studies")


def list_study_names() -> list[str]:
    return sorted(_find_entry_points().names)


def find_study(name: str) -> Study[Any, Any]:
    if name not in _find_entry_points().names:
        raise InputError(f"There is no study called '{name}'. {suggest_choice(name, list_study_names())}")
    return _find_entry_points()[name].load()()
