from pathlib import Path

import lhcml_dist
from tests.support.lar import generate_events


def run_sweep(metric, hidden_sizes):
    settings = {"job": "job.yaml", "metric": metric, "space": {"hidden": hidden_sizes}, "sampler": "grid"}
    return lhcml_dist.run("sweep", workers=0, report=False, **settings).summary


def test_sweep_scores_its_best_trial_on_the_last_file(rng):
    Path("runs").mkdir()
    generate_events(rng, 300).to_csv("good.csv", index=False)
    for number in range(3):
        generate_events(rng, 100 + number).to_csv(f"runs/run_{number}.csv", index=False)
    Path("job.yaml").write_text("study: lar\ntrain: good.csv\ndata: runs\nepochs: 1\n")
    summary = run_sweep("events", [2])
    assert (summary["search_score"], summary["best_score"]) == (100 + 101, 102)
    summary = run_sweep("held_out_loss", [2])
    assert summary["best_score"] is None
    assert "train needs two or more files" in summary["notes"][0]


def test_sweep_searches_network_sizes_and_caches_trials(rng):
    generate_events(rng, 800).to_csv("good.csv", index=False)
    Path("job.yaml").write_text("study: lar\ntrain: good.csv\nepochs: 2\n")
    assert run_sweep("held_out_loss", [1, 24])["best_params"] == {"hidden": 24}
    assert run_sweep("held_out_loss", [1, 24])["units"]["computed"] == 0
    generate_events(rng, 300).to_csv("good.csv", index=False)
    assert run_sweep("held_out_loss", [1, 24])["units"]["reused"] == 0
