import shutil
from pathlib import Path

from lhcml_dist import open_campaign, run_campaign
from lhcml_dist.campaign.definition import load_campaign
from lhcml_dist.campaign.maintenance import prune_versions
from tests.support.campaigns import (
    FAST_TUBES,
    TRIGGERS,
    assert_same_results,
    compute_rising_envelope,
    run_from_scratch,
    write_night_inputs,
    write_run,
    write_trigger,
)


def test_prune_deletes_only_what_old_versions_referenced(file):
    run_campaign(file)
    write_trigger(7000, 1, compute_rising_envelope)
    write_run(0, shift=0.01)
    run_campaign(file, refit=True)
    store = Path("results/results/triggers/features.zarr")
    segment_count = len(list(store.iterdir()))
    prune_versions(load_campaign(file), 1)
    assert len(list(store.iterdir())) == segment_count - 1
    assert len(list(Path("results/results/tubes").iterdir())) == 1
    shutil.rmtree("results/work")
    write_night_inputs(4)
    assert run_campaign(file)["status"] == 0
    assert_same_results(open_campaign(file), run_from_scratch(stages={"triggers": TRIGGERS, "tubes": FAST_TUBES}))
