from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.studies.base import find_study


def test_a_sweep_holds_out_labelled_stops(simulation_directory):
    settings = load_job(simulation_directory / "job.yaml", {}).settings
    split = find_study("collimator").split_inputs(settings, "precision", 0.3, 0)
    search_times, holdout_times = (set(overrides["labels"]["time"]) for overrides in (split.search, split.held_out))
    assert (len(search_times), len(holdout_times), len(search_times | holdout_times)) == (70, 30, 100)
