"""Settings for a labelled table, and the names of the built-in models."""

from typing import Annotated, Any, Literal

from pydantic import Field

from lhcml_dist.keys import CODE_MARKER, Execution, Fit, Input, OneOrMore
from lhcml_dist.studies.settings import DeviceSettings, Seeded

DEFAULT_MODELS = ("lr", "nn", "svm", "dt", "rf", "gb")
BUILT_IN_MODELS = (*DEFAULT_MODELS, "knn")
ENSEMBLE = "ensemble"

CodeReference = Annotated[Any, CODE_MARKER]
"""A built-in model's name, an import path, file.py:name, or the object itself."""
FoldCount = Annotated[int, Field(ge=2, le=1000)]


class TableSettings(DeviceSettings):
    """The settings that cv and sweep share."""

    data: Fit[Input]
    """A table with a row for each sample: a file, or a directory, glob or list of files, which are concatenated."""
    label: Fit[str | None]
    """The column to predict."""
    columns: Fit[OneOrMore[str] | None] = Field(None, min_length=1)
    """Feature columns. Default: all other columns, except run and event numbers and a saved row index."""
    exclude: Fit[OneOrMore[str]] = []  # noqa: RUF012
    """Columns that are not used as features."""
    task: Fit[Literal["auto", "classification", "regression"]] = "auto"
    """auto is classification if the label is text or has at most 20 distinct integers, and otherwise regression."""
    positive: Fit[str | bool | None] = None
    """The positive class of a binary label, for precision, recall and f1. Default: the last in sorted order."""
    groups: Fit[str | None] = None
    """A grouping column, such as the fill. Rows with the same value stay on one side of every split."""
    time: Fit[str | None] = None
    """A column of times. Each fold is then predicted from earlier rows only, and there is one repeat."""
    metric: Fit[str | None] = None
    """The score to compare by: accuracy, balanced_accuracy, precision, recall, f1, roc_auc; r2, mae, rmse; or any
    scikit-learn scorer. Default: accuracy for classification, r2 for regression."""
    scale: Fit[Literal["auto", "standard", "none"]] = "auto"
    """Whether to standardise the features within each fold. auto does so for lr, nn, svm and knn."""
    device: Execution[Literal["auto", "cpu", "cuda"]] = "auto"
    """cuda gives a GPU to nn and to your own estimator or objective; other models stay on the CPU. auto is cpu."""


class TableSimulation(Seeded):
    """Settings of the simulated table."""

    rows: int = Field(2000, ge=50, le=10**7)
    """Number of samples."""
    classes: int = Field(2, ge=0, le=20)
    """Number of classes; 0 for regression."""
