"""Reuse of trial results within a run and across runs."""

from dataclasses import dataclass, field

import pytest

from lhcml_dist.engines.resources import Pool, Resources
from lhcml_dist.engines.work import Work
from lhcml_dist.model_selection.trials import Objective, Trial, TrialResult, TrialRunner
from lhcml_dist.store.progress import Progress
from lhcml_dist.store.run_directory import RunDirectory
from lhcml_dist.store.units import Unit, UnitStore


@dataclass(frozen=True)
class ScriptedObjective(Objective):
    """Each call returns the next of `results`."""

    results: list = field(default_factory=list)

    def create_unit(self, trial):
        return Unit("key", lambda: self.results.pop(0).to_arrays(), ())


@pytest.fixture
def run_two_waves(tmp_path):
    def run(objective, timeout=None):
        pool, progress = Pool(1, 1, 0, Resources(1, 10**9)), Progress(RunDirectory(tmp_path), None)
        with Work(UnitStore(tmp_path / "units"), progress, pool, None) as work:
            runner = TrialRunner(work, objective, timeout)
            return [runner.run([Trial({}, 0)])[0] for _ in range(2)]

    return run


def test_a_failure_is_retried_by_the_next_run_only(run_two_waves):
    objective = ScriptedObjective(1, [TrialResult("failed"), TrialResult("complete", [1.0])])
    assert [result.state for result in run_two_waves(objective)] == ["failed", "failed"]
    assert [result.state for result in run_two_waves(objective)] == ["complete", "complete"]


def test_a_cached_trial_is_repeated_only_if_it_took_longer_than_the_timeout(run_two_waves):
    objective = ScriptedObjective(1, [TrialResult("complete", [1.0], seconds) for seconds in (50, 5)])
    assert [run_two_waves(objective, timeout)[0].seconds for timeout in (None, 60, 10, 10)] == [50, 50, 5, 5]
