"""Where a run's workers come from, if not from this machine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lhcml_dist.engines.resources import Pool
from lhcml_dist.engines.worker import Failure
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import Unit

type Outcomes = Iterator[tuple[Unit, Arrays | Failure]]


@dataclass(frozen=True)
class Site:
    cluster: Callable[[Pool], AbstractContextManager[Any]] | None = None
    """Starts or joins a cluster of the pool's engine."""
    logs: Path | None = None
    """Directory on a shared filesystem for the output of Ray's workers."""
    shares_files: bool = False
    """Whether Ray's workers see the run directory, and so can cache their results themselves."""
    supervise_stage: Callable[[str, Sequence[Unit], Outcomes], Outcomes] = lambda stage, units, outcomes: outcomes
    """Forwards the outcomes of a stage's missing units. It may raise StageDeferred."""
    computed_earlier: int = 0
    """Cached units that count as computed, because other jobs computed them for this run."""


class StageDeferred(Exception):
    """The rest of a stage was handed to other jobs. The run continues when those have ended."""
