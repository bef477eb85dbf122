import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.studies.vacuum import training


@pytest.mark.parametrize(("heated_fills", "fold_count"), [([6700, 6701, 6702], 3), ([6701, 6704], 2), ([6702], 4)])
def test_fills_stay_whole_when_few_are_heated(simulation_directory, monkeypatch, heated_fills, fold_count):
    labels = pd.read_csv(simulation_directory / "truth.csv")
    labels = labels[(labels["label"] == 0) | labels["fill"].isin(heated_fills)]
    cross_validate, recorded_repeats = training.cross_validate, []

    def record_folds(work, problem, recipes, repeats, *arguments):
        recorded_repeats.extend(repeats)
        return cross_validate(work, problem, recipes, repeats, *arguments)

    monkeypatch.setattr(training, "cross_validate", record_folds)
    monkeypatch.setattr(training, "_ENSEMBLE_MEMBERS", ("lr", "svm"))
    data = simulation_directory / "fills"
    summary, tables = lhcml_dist.run("vacuum", data=data, labels=labels, workers=0, report=False)
    folds_per_fill = pd.Series(recorded_repeats[0].fold_indices).groupby(labels["fill"].to_numpy()).nunique()
    split_fills, notes = folds_per_fill.index[folds_per_fill > 1].tolist(), " ".join(summary["notes"])
    assert summary["folds"] == tables["scores"]["fold"].nunique() == fold_count
    assert tables["scores"]["roc_auc"].notna().all()
    if len(heated_fills) > 1:
        assert (split_fills, summary["whole_fills"]) == ([], True)
        assert f"used {fold_count} folds, not 4" in notes
    else:
        assert (split_fills, summary["whole_fills"]) == (heated_fills, False)
        assert "within fills that were also trained on" in summary["verdict"]
        assert "fill 6702 is split" in notes
        assert f"only {1 - 0.95 ** labels['label'].sum():.0%} confidence: 90% needs 45 labels" in notes
