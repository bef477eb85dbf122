"""Report sections and figures for cross-validated models."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lhcml_dist.report.figures import BLUE, GREY, INK, ORANGE, as_picture, create_panels, format_label
from lhcml_dist.report.page import Grid, Picture, Section, grid
from lhcml_dist.studies.base import Tables

_MAX_LABELLED_FEATURES = 25


def build_comparison_section(tables: Tables, metric: str, use_tukey: bool) -> Section:
    """Build the section for the tables `scores` and `models`."""
    test_description = (
        "Tukey's HSD, which treats the folds as independent"
        if use_tukey
        else "a t-test corrected for overlapping training sets, and by Holm's method"
    )
    headings = {"model": "Model", "mean": f"Mean {metric}", "std": "Standard deviation", "error": "Corrected error"}
    blocks: list[Picture | Grid] = [
        _plot_score_distributions(tables["scores"], tables["models"], metric),
        grid(
            tables["models"],
            {**headings, "level_with_best": "Tied with the best"},
            f"Tested at the 5% level by {test_description}.",
            digits=4,
        ),
    ]
    return Section("Models", blocks)


def build_feature_sections(tables: Tables, metric: str) -> list[Section]:
    """Build the sections for whichever of `spearman`, `importance`, `selection` and `learning` are in `tables`."""
    blocks: list[Picture] = []
    if len(tables.get("spearman", ())) > 1:
        blocks.append(_plot_feature_matrices(tables["spearman"], tables.get("importance")))
    if "selection" in tables:
        blocks.append(_plot_forward_selection(tables["selection"]))
    sections = [Section("Features", blocks)] if blocks else []
    if "learning" in tables:
        sections.append(Section("Learning curves", [_plot_learning_curves(tables["learning"], metric)]))
    return sections


@as_picture
def _plot_score_distributions(scores: pd.DataFrame, models: pd.DataFrame, metric: str) -> tuple[Figure, str]:
    figure, (axes,) = create_panels(1, 1)
    values = [scores.loc[scores["model"] == name, metric] for name in models["model"]]
    boxes = axes.boxplot(values, patch_artist=True, medianprops={"color": INK}, flierprops={"ms": 2})["boxes"]
    for box, is_tied in zip(boxes, models["level_with_best"], strict=True):
        box.set(facecolor=ORANGE if is_tied else GREY)
    axes.set_xticks(range(1, len(models) + 1), [format_label(name, 22) for name in models["model"]])
    axes.set_ylabel(metric)
    return figure, "Scores over all folds. Orange models do not differ significantly from the best."


@as_picture
def _plot_feature_matrices(spearman: pd.DataFrame, importance: pd.DataFrame | None) -> tuple[Figure, str]:
    figure, (left, right) = create_panels(1, 2, height=4.6, bottom_margin=1.1)
    names = spearman["first"].unique()[:_MAX_LABELLED_FEATURES]
    matrix = spearman.pivot(index="first", columns="second", values="rho").loc[names, names]
    for axes in (left, right):
        axes.set_position(axes.get_position().shrunk(0.85, 1).translated(0.05, 0))
    figure.colorbar(left.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto"), label="Spearman's rho")
    tick_labels = [format_label(name, 16) for name in names]
    left.set_xticks(range(len(names)), tick_labels, rotation=60, ha="right", size=8)
    left.set_yticks(range(len(names)), tick_labels, size=8)
    if importance is None:
        right.remove()
        return figure, "Rank correlations between the features."
    ranks = importance.pivot(index="feature", columns="model", values="rank")
    ranks = ranks.loc[ranks.mean(axis=1).sort_values().index[:_MAX_LABELLED_FEATURES]]
    figure.colorbar(right.imshow(ranks, cmap="Blues_r", aspect="auto"), label="rank")
    right.set_xticks(range(ranks.shape[1]), [format_label(name, 16) for name in ranks.columns], rotation=60, ha="right")
    right.set_yticks(range(len(ranks)), [format_label(name, 16) for name in ranks.index], size=8)
    return (
        figure,
        "Left: rank correlations. Right: ranks by each model's held-out loss when a feature is shuffled.",
    )


@as_picture
def _plot_forward_selection(selection: pd.DataFrame) -> tuple[Figure, str]:
    figure, (axes,) = create_panels(1, 1, height=3.2, bottom_margin=0.9)
    axes.plot(selection["step"], selection["score"], color=GREY, zorder=0)
    axes.scatter(selection["step"], selection["score"], c=np.where(selection["kept"], ORANGE, BLUE))
    axes.set_xticks(
        selection["step"], [f"+ {format_label(name, 18)}" for name in selection["feature"]], rotation=30, ha="right"
    )
    axes.set_ylabel("score")
    return (
        figure,
        "Forward selection; orange features are kept. These scores selected the features, so they are optimistic.",
    )


@as_picture
def _plot_learning_curves(learning: pd.DataFrame, metric: str) -> tuple[Figure, str]:
    figure, (left, right) = create_panels(1, 2)
    for name, curve in learning.groupby("model", sort=False):
        left.plot(curve["rows"], curve["test"], marker="o", ms=3, label=format_label(name, 22).lstrip("_"))
        right.plot(curve["rows"], curve["train"], marker="o", ms=3)
    left.set(xlabel="training rows", ylabel=f"{metric} on held-out rows", xscale="log")
    right.set(xlabel="training rows", ylabel=f"{metric} on training rows", xscale="log")
    left.legend(ncols=2)
    return figure, "A held-out score that is still rising would gain from more rows."


@as_picture
def plot_precision_and_recall(labels: pd.Series, scores: pd.Series, threshold: float) -> tuple[Figure, str]:
    """Plot the score distribution of each class, and the precision-recall curve."""
    from sklearn.metrics import precision_recall_curve

    figure, (left, right) = create_panels(1, 2)
    for label, name, colour in ((0, "negative", BLUE), (1, "positive", ORANGE)):
        left.stairs(*np.histogram(scores[labels == label], 40, (0, 1)), color=colour, label=name)
    left.axvline(threshold, color=INK, ls="--", lw=1)
    left.set(xlabel="score", ylabel="samples", yscale="log", ylim=(0.5, None))
    left.legend(loc="upper center")
    precision, recall, _ = precision_recall_curve(labels, scores)
    right.plot(recall, precision, color=BLUE)
    right.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01))
    return figure, "Scores of held-out samples. The dashed line is the decision threshold."
