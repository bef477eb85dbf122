"""Model specifications, and the fitting of built-in and imported models with their preprocessing."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from lhcml_dist.learn.tabular import forest, preprocessing
from lhcml_dist.learn.tabular.boosting import Boosting
from lhcml_dist.learn.tabular.constraints import (
    INFINITY,
    NONE,
    POSITIVE,
    ConstrainedEstimator,
    Constraint,
    check_constraints,
)
from lhcml_dist.learn.tabular.imported import ImportedEstimator
from lhcml_dist.learn.tabular.linear import export_linear_model
from lhcml_dist.learn.tabular.neighbors import fit_neighbors
from lhcml_dist.learn.tabular.network import Network, fit_stacked
from lhcml_dist.learn.tabular.pipeline import FittedPipeline, Prediction, Predictor
from lhcml_dist.learn.tabular.preprocessing import Standardizer, Step
from lhcml_dist.learn.tabular.svm import KERNELS, fit_machine
from lhcml_dist.learn.tabular.tree import fit_decision_tree

_ESTIMATOR_FACTORIES: dict[str, Callable[[int], Any]] = {
    "lr": lambda class_count: LogisticRegression(max_iter=1000) if class_count else Ridge(),
    "nn": lambda class_count: Network(class_count=class_count),
    "svm": lambda class_count: SVC() if class_count else SVR(),
    "dt": lambda class_count: DecisionTreeClassifier() if class_count else DecisionTreeRegressor(),
    "rf": lambda class_count: forest.RandomForest(class_count=class_count),
    "gb": lambda class_count: Boosting(class_count=class_count),
    "knn": lambda class_count: KNeighborsClassifier() if class_count else KNeighborsRegressor(),
}
_TREE_MODELS = ("dt", "rf", "gb")
_SCALE_EQUIVARIANT_REGRESSORS = ("lr", "knn")
# LightGBM merges these into 255 bins. On raw values, its binning would treat 0 specially.
_MAX_BOOSTING_BIN_COUNT = 1024
# Constraints that are stricter than scikit-learn's, and that of `C`, which is translated to `alpha`.
_CONSTRAINTS = {
    "lr": {"C": POSITIVE | INFINITY},
    "svm": {"kernel": Constraint(f"one of {', '.join(KERNELS)}", lambda value: value in KERNELS)},
    "dt": {"categorical_features": NONE},
}


@dataclass(frozen=True)
class Dataset:
    """A feature matrix with its labels."""

    x: np.ndarray
    y: np.ndarray
    """Regression targets, or class indices from 0. Of two classes, 1 is the positive one."""
    class_count: int
    """The number of classes; 0 for regression."""
    categorical_columns: tuple[int, ...] = ()
    """Indices of the categorical columns of `x`, which hold category codes."""

    def select_subset(self, rows: Any = slice(None), columns: Sequence[int] | None = None) -> "Dataset":
        """Return the subset with these `rows` and `columns`."""
        if columns is None:
            return Dataset(self.x[rows], self.y[rows], self.class_count, self.categorical_columns)
        categorical_columns = tuple(index for index, column in enumerate(columns) if column in self.categorical_columns)
        return Dataset(self.x[rows][:, list(columns)], self.y[rows], self.class_count, categorical_columns)


@dataclass(frozen=True)
class Recipe:
    """The specification of an unfitted model: an estimator, its hyperparameters and its preprocessing."""

    name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    code: Any = None
    """For an imported model: an object whose `load()` returns an estimator class, instance or factory function."""
    standardise: bool | None = None
    """Whether to standardise features. None does so for built-in models. Built-in tree models ignore it."""
    components: int | None = None
    """If set, features are projected onto this many principal components."""
    device: str = field(default="cpu", compare=False)
    version: int = 2
    """Part of the key of every unit that fits this recipe. Raise it whenever a fit's result would change."""

    def create_estimator(self, class_count: int, seed: int) -> Any:
        """Return a new, unfitted estimator. An imported one keeps any `random_state` that it sets itself."""
        params = self._translate_params(class_count)
        estimator = _ESTIMATOR_FACTORIES[self.name](class_count) if self.code is None else self._load_estimator()
        random_states = {
            key: seed
            for key, value in estimator.get_params().items()
            if key.rpartition("__")[2] == "random_state" and (value is None or self.code is None)
        }
        estimator.set_params(**random_states | params)
        return estimator.set_params(device=self.device) if isinstance(estimator, Network) else estimator

    def _load_estimator(self) -> Any:
        loaded = self.code.load()
        if isinstance(loaded, type):
            parameters = inspect.signature(loaded).parameters.values()
            required_names = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
            loaded = loaded(**{name: self.params[name] for name in required_names if name in self.params})
        return clone(loaded) if hasattr(loaded, "fit") else loaded()

    def _translate_params(self, class_count: int) -> dict[str, Any]:
        """Validate `params`, and convert them to the estimator's parameter names."""
        params = dict(self.params)
        if self.code is not None:
            return params
        check_constraints(_CONSTRAINTS.get(self.name, {}), params)
        if self.name == "lr" and class_count and "C" in params:
            if "alpha" in params:
                raise ValueError("Give either 'alpha' or its inverse 'C', not both.")
            params["alpha"] = 1 / params.pop("C")
        if self.name == "svm":
            params.pop("probability", None)  # it is always calibrated
        return params


@dataclass(frozen=True)
class _TrainingSet:
    """Preprocessed rows, with the fitted transformations."""

    x: np.ndarray
    y: np.ndarray
    steps: list[Step]
    target: Standardizer | None


def _preprocess_data(recipe: Recipe, data: Dataset, seed: int) -> _TrainingSet:
    name = recipe.name if recipe.code is None else None
    x, steps, needs_scaling = data.x, list[Step](), name is not None and name not in _TREE_MODELS

    def apply_step(step: Step) -> np.ndarray:
        steps.append(step)
        return step.transform(x)

    if data.categorical_columns:
        x = apply_step(preprocessing.fit_one_hot_encoder(x, list(data.categorical_columns)))
    if needs_scaling or recipe.components:
        x = apply_step(preprocessing.fit_imputer(x))
    if recipe.components:
        x = apply_step(preprocessing.fit_projection(x, recipe.components, seed))
    if name == "rf":
        x = apply_step(preprocessing.fit_binner(x, forest.MAX_BIN_COUNT, center=False))
    elif name == "gb":  # LightGBM reads a missing value as 0 if training had none
        x = apply_step(preprocessing.fit_binner(x, _MAX_BOOSTING_BIN_COUNT, center=True))
    elif name != "dt" and (needs_scaling if recipe.standardise is None else recipe.standardise):
        x = apply_step(preprocessing.fit_standardizer(x))
    if data.class_count or name in (None, *_SCALE_EQUIVARIANT_REGRESSORS):
        return _TrainingSet(x, data.y, steps, None)
    target = preprocessing.fit_standardizer(data.y)
    if recipe.params.get("criterion") == "poisson":  # Poisson deviance depends on the target's origin
        target = Standardizer(np.zeros(()), np.zeros(()), np.asarray(np.abs(data.y).mean()))
    return _TrainingSet(x, target.transform(data.y), steps, target)


def _fit_predictor(recipe: Recipe, estimator: Any, training: _TrainingSet, class_count: int) -> Predictor:
    x, y = training.x, training.y
    if recipe.code is not None:
        estimator.fit(x, y)
        return ImportedEstimator(estimator, class_count)
    match recipe.name:
        case "lr":
            return export_linear_model(estimator.fit(x, y))
        case "svm":
            return fit_machine(estimator, x, y)
        case "dt":
            return fit_decision_tree(estimator, x, y, float(training.target.scale) if training.target else 1)
        case "knn":
            return fit_neighbors(estimator, x, y)
        case _:
            return estimator.fit_predictor(x, y)


def fit_pipelines(recipe: Recipe, datasets: Sequence[Dataset], seeds: Sequence[int]) -> list[FittedPipeline]:
    """Fit one pipeline to each data set. Its preprocessing is fitted on that data set only.

    Parameters
    ----------
    recipe
        The model to fit. Built-in networks are trained together, as one stack.
    datasets
        The training sets.
    seeds
        A random seed for each training set.

    Returns
    -------
    list of FittedPipeline
        In the order of `datasets`.

    Raises
    ------
    ValueError
        If a hyperparameter is invalid.
    """
    estimators = [recipe.create_estimator(data.class_count, seed) for data, seed in zip(datasets, seeds, strict=True)]
    training_sets: Iterable[_TrainingSet] = map(partial(_preprocess_data, recipe), datasets, seeds)
    is_stacked = recipe.code is None and recipe.name == "nn"
    if is_stacked:
        training_sets = list(training_sets)
        fit_stacked(estimators, [training.x for training in training_sets], [training.y for training in training_sets])
    pipelines = []
    for estimator, training, data in zip(estimators, training_sets, datasets, strict=True):
        predictor = (
            estimator.predictor_ if is_stacked else _fit_predictor(recipe, estimator, training, data.class_count)
        )
        outputs_every_class = recipe.code is not None or isinstance(estimator, ConstrainedEstimator)
        class_indices = (
            np.arange(data.class_count) if outputs_every_class or not data.class_count else np.unique(data.y)
        )
        pipelines.append(FittedPipeline(training.steps, predictor, class_indices, training.target))
    return pipelines


def fit_final_model(recipe: Recipe, data: Dataset, seed: int) -> FittedPipeline:
    """Fit a model for saving. An imported classifier without `predict_proba` is calibrated, by cross-validation."""
    (pipeline,) = fit_pipelines(recipe, [data], [seed])
    if not isinstance(pipeline.predictor, ImportedEstimator):
        return pipeline
    return replace(pipeline, predictor=pipeline.predictor.fit_calibration(pipeline.transform(data.x), data.y, seed))


def predict(pipeline: Any, x: np.ndarray, class_count: int) -> Prediction:
    return pipeline.compute_prediction(x, class_count)


def combine_predictions(members: Sequence[Prediction]) -> Prediction:
    """Take the majority vote, or the lowest class in a tie. Average probabilities and regression outputs."""
    if "probabilities" not in members[0]:
        return {"labels": np.mean([member["labels"] for member in members], axis=0)}
    probabilities = np.mean([member["probabilities"] for member in members], axis=0)
    votes = np.sum([np.eye(probabilities.shape[1], dtype=int)[member["labels"]] for member in members], axis=0)
    return {"labels": votes.argmax(1), "probabilities": probabilities, "margins": probabilities[:, -1]}
