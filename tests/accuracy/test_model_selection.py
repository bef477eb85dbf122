"""Accuracy of the built-in models, and the statistical validity of comparisons, thresholds and quoted scores."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lhcml_dist.learn.tabular.comparison import compute_corrected_p_value, compute_tukey_p_values
from lhcml_dist.learn.tabular.scores import compute_recall_threshold
from tests.support.model_selection import make_table, run_cv, run_sweep, score_with_scikit_learn, write_cv_job
from tests.support.reference_implementations import create_scikit_learn_models


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("class_count", [2, 3])
def test_built_in_models_are_as_accurate_as_those_of_scikit_learn(class_count):
    frame = make_table(800, class_count)
    accuracies = run_cv(frame).tables["models"].set_index("model")["mean"]
    for name, estimator in create_scikit_learn_models().items():
        assert accuracies[name] > score_with_scikit_learn(estimator, frame, "accuracy").mean() - 0.025, name


def test_the_corrected_test_keeps_its_significance_level_and_tukey_does_not(rng):
    p_values = []
    for _ in range(60):  # two classifiers with equal error rates, scored on 30 x 10 folds of the same 200 rows
        errors = rng.random((200, 2)) < 0.3
        scores = np.vstack([errors[rng.permutation(200)].reshape(10, 20, 2).mean(1) for _ in range(30)])
        p_values.append(
            (compute_corrected_p_value(scores[:, 0] - scores[:, 1], 1 / 9), compute_tukey_p_values(scores, [0], [1])[0])
        )
    corrected_rate, tukey_rate = (np.array(p_values) < 0.05).mean(0)
    assert corrected_rate <= 0.1 < 0.4 < tukey_rate
    scores = rng.normal([0, 0.3, 1], 1, (20, 3))
    np.testing.assert_allclose(compute_tukey_p_values(scores, [0, 0], [1, 2]), stats.tukey_hsd(*scores.T).pvalue[0, 1:])


def test_a_threshold_reaches_its_recall_on_new_rows(rng):
    recalls = [1 - compute_recall_threshold(np.ones(300), rng.random(300), 0.95) for _ in range(500)]
    assert 0.88 < np.mean(np.array(recalls) >= 0.95) < 0.97


def test_an_objectives_best_score_has_no_selection_bias():
    def draw_noise(x, seed):
        return np.random.default_rng(seed).normal()

    summary, _ = run_sweep(objective=draw_noise, space={"x": [1, 2]}, trials=200, sampler="random")
    assert summary["search_score"] < -2 < summary["best_score"]


def test_a_models_best_score_has_no_selection_bias(rng):
    frames = [pd.DataFrame(rng.normal(size=(200, 4))).add_prefix("c").assign(label=[0, 1] * 100) for _ in range(8)]
    summaries = [run_sweep(data=frame, label="label", model="dt", trials=20, holdout=0.5).summary for frame in frames]
    means = pd.DataFrame(summaries)[["search_score", "best_score"]].mean()
    assert means["best_score"] == pytest.approx(0.5, abs=0.045)
    assert means["search_score"] > 0.545


def test_a_jobs_best_score_has_no_selection_bias():
    """No column predicts the label, so the true ROC area is 0.5; the best of 20 fits the searched rows by chance."""
    summaries = []
    for seed in range(6):
        noise = pd.DataFrame(np.random.default_rng(seed).normal(size=(120, 20))).add_prefix("c")
        settings = write_cv_job(noise.assign(label=np.arange(120) % 2), metric="roc_auc")
        summaries.append(run_sweep(space={"columns": list(noise)}, holdout=0.5, **settings).summary)
    means = pd.DataFrame(summaries)[["search_score", "best_score"]].mean()
    assert means["search_score"] > 0.62
    assert means["best_score"] == pytest.approx(0.5, abs=0.06)
    assert "on 60 rows that the search never saw" in summaries[0]["verdict"]
