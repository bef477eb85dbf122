import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from lhcml_dist.studies.obsbox.signals import generate_quiet_positions
from tests.support.obsbox import OSCILLATION, TIME, TURN_COUNT, run_obsbox, write_positions


def test_bursts_truncated_at_either_end_join_their_cluster(rng):
    starts = (-0.15, -0.08, 0.1, 0.5, 0.75, 0.82)
    plateaus = [np.interp(TIME - start, [0, 0.06, 0.26, 0.32], [0, 1, 1, 0]) for start in starts]
    sigmoids = [1 / (1 + np.exp((midpoint - TIME) / 0.03)) for midpoint in (0.3, 0.5, 0.7)]
    bursts = 500 * OSCILLATION * np.array(plateaus + sigmoids)
    write_positions("raw/one.h5", generate_quiet_positions(rng, 9, TURN_COUNT) + bursts)
    assert run_obsbox("raw").tables["anomalies"]["cluster"].tolist() == [1] * 6 + [2] * 3


def test_beating_tunes_and_fast_growth_form_different_clusters(rng):
    positions = rng.normal(500, 10, (40, TURN_COUNT))
    positions[0] += 1000 * OSCILLATION + 280 * np.sin(2 * np.pi * 0.32 * np.arange(TURN_COUNT))
    positions[1:5] += 1000 * OSCILLATION * np.exp((TIME - 1) * TURN_COUNT / np.array([[50], [60], [80], [120]]))
    write_positions("raw/one.h5", positions)
    labels = run_obsbox("raw").tables["anomalies"].set_index("slot")["cluster"]
    assert labels.index.tolist() == [0, 1, 2, 3, 4]
    assert labels[0] not in labels[1:].tolist()


def test_clustering_by_representatives_agrees_with_exact_clustering(feature_store):
    exact, approximate = (run_obsbox(feature_store, exact_limit=limit).tables["anomalies"] for limit in (1000, 24))
    assert len(exact) > 48
    assert adjusted_rand_score(exact["cluster"], approximate["cluster"]) > 0.95


@pytest.mark.gpu
def test_gpu_clusters_match_cpu(trigger_directory):
    cpu, gpu = (run_obsbox(trigger_directory, device, device=device).tables["anomalies"] for device in ("cpu", "cuda"))
    assert len(cpu) > 2
    assert gpu["cluster"].tolist() == cpu["cluster"].tolist()
