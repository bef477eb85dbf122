"""The description of a study that a campaign needs to run it incrementally."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Reading(NamedTuple):
    """The monitored value of one input or partition."""

    value: float
    """The value that the campaign's page plots."""
    finding: str = ""
    """The message for the operator, if any. For a test, it is reported only if the p-value is significant."""
    is_upper_bound: bool = False
    """Whether the p-value is only an upper bound. A bound that is too high to be significant is undecided."""


@dataclass(frozen=True)
class Nightly:
    """How a campaign runs a study on new input files only.

    What is frozen follows from the roles of the study's settings (see `lhcml_dist.keys.Role`):

    - With `saved`, the files of `Fit[Input]` settings are training data. One run fits on them, and later runs get the
      saved artifacts in their place. Changing any `Fit` setting refits.
    - Without `saved`, the tables of `Fit[Input]` settings are frozen as copies. Changing the path copies them again.
    """

    input_key: str
    """The setting whose files arrive over time."""
    is_input_file: Callable[[Path], bool]
    """Whether a file in an input directory is an input."""
    partition: str
    """The default partitioning: fill, run, day or file."""
    rows: Mapping[str, str] = field(default_factory=dict)
    """For each table with rows per input, the column that holds the input's name. If there is any, an input's rows
    must not depend on the other inputs, and new inputs share a run. Otherwise each partition is one run."""
    max_inputs_per_run: int = 50_000
    incidental: Sequence[str] = ()
    """Columns that depend on the other inputs of a run, and output files that are not published."""
    editable: Sequence[str] = ()
    """Template files that a run writes for the user to edit. They are published with its outputs."""
    saved: Mapping[str, str] = field(default_factory=dict)
    """For each setting that accepts a fitted artifact, the file in which a run saves that artifact."""
    reread: Sequence[str] = ()
    """`Fit[Input]` settings that are also read when the artifacts are applied, and so are passed to every run."""
    get_apply_overrides: Callable[[Any], Mapping[str, Any]] = lambda settings: {}
    """Given the stage's settings, return the keys to override when trained artifacts are applied. None unsets a key."""
    get_apply_tasks: Callable[[Any], Sequence[str]] = lambda settings: ()
    """Given the stage's settings, return the names of the tasks that do not affect the saved artifacts. A new version
    of one of these outdates the results, but not the fit."""
    store: str | None = None
    """The stem of a NAME.zarr that all runs append to, and of the NAME.json that lists one run's segments."""
    measure: str = ""
    """The label of a reading's value."""
    is_test: bool = False
    """Whether a reading's value is a p-value."""
    alpha_key: str | None = None
    """The setting for a test's family-wise level. The study must decide each of a run's inputs at that level divided
    by their count. The campaign sets it to the run's share of the night's `alpha`."""
    read: Callable[[Mapping[str, Any]], Mapping[str | None, Reading]] = lambda tables: {}
    """Given a run's tables, return the readings by input name, or under None for the whole partition."""
    is_empty_input: Callable[[str], bool] = lambda reason: False
    """Given the reason why an input was set aside, return whether it is valid but empty. That is not a failure."""
