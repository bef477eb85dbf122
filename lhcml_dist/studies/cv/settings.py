"""Settings of the cross-validation study."""

from typing import Annotated, Any, Literal

from pydantic import Field

from lhcml_dist.keys import CODE_MARKER, Apply, Fit, OneOrMore
from lhcml_dist.model_selection.settings import DEFAULT_MODELS, ENSEMBLE, CodeReference, FoldCount, TableSettings


class CvSettings(TableSettings):
    models: Fit[Annotated[OneOrMore[Any], CODE_MARKER]] = Field(
        [*DEFAULT_MODELS, ENSEMBLE], min_length=1, max_length=100
    )
    """Any of lr, nn, svm, dt, rf, gb, knn and ensemble, or scikit-learn estimators as package.module.Name or
    file.py:name. The ensemble votes over the other models listed, or over the first six if fewer than two are."""
    params: Fit[dict[str, dict[str, Any]]] = {}  # noqa: RUF012
    """Hyperparameters by model, as in {svm: {C: 10}}."""
    repeats: Fit[int] = Field(30, ge=1, le=10_000)
    """Number of times that the folds are redrawn."""
    folds: Fit[FoldCount] = 10
    """Folds in each repeat, stratified by class. Fewer are used if metric would be undefined in some."""
    method: Apply[Literal["corrected", "paper"]] = "corrected"
    """The significance test between models: a t-test corrected for overlapping training sets, or Tukey's HSD."""
    selection: Fit[bool] = False
    """Also compute permutation importance and run sequential forward selection, for up to 200 features."""
    selection_model: Fit[CodeReference] = "gb"
    """The model for forward selection."""
    learning_curves: Fit[bool] = False
    """Also score each model on fractions of its training sets."""
