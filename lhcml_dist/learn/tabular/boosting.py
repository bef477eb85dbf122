"""Gradient boosting with LightGBM. Models are stored in its text format, which later versions can load."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from lhcml_dist.learn.tabular.constraints import (
    AT_LEAST_TWO,
    COUNT,
    FRACTION,
    INTEGER,
    NON_NEGATIVE,
    POSITIVE,
    ConstrainedEstimator,
)
from lhcml_dist.learn.tabular.pipeline import Prediction, expand_binary_probabilities

_MAX_SINGLE_THREAD_SIZE = 200_000


def _choose_thread_count(x: np.ndarray) -> int:
    """Return LightGBM's `num_threads`, in which 0 means the OpenMP default."""
    return 0 if x.size > _MAX_SINGLE_THREAD_SIZE else 1


@dataclass(frozen=True)
class BoostedTrees:
    text: str
    """The result of `Booster.model_to_string`."""

    def predict_values(self, x: np.ndarray) -> np.ndarray:
        return self._booster.predict(x, num_threads=_choose_thread_count(x))

    def predict_classes(self, x: np.ndarray) -> Prediction:
        return {"probabilities": expand_binary_probabilities(self.predict_values(x))}

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.text)


class Boosting(ConstrainedEstimator):
    constraints: ClassVar = {
        "n_estimators": COUNT,
        "learning_rate": POSITIVE,
        "num_leaves": AT_LEAST_TWO,
        "max_depth": INTEGER,
        "min_child_samples": COUNT,
        "subsample": FRACTION,
        "colsample_bytree": FRACTION,
        "reg_lambda": NON_NEGATIVE,
    }

    def __init__(
        self,
        n_estimators: int = 100,
        learning_rate: float = 0.1,
        num_leaves: int = 8,
        max_depth: int = -1,
        min_child_samples: int = 5,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        reg_lambda: float = 1.0,
        class_count: int = 2,
        random_state: int = 0,
    ) -> None:
        self.n_estimators, self.learning_rate, self.num_leaves = n_estimators, learning_rate, num_leaves
        self.max_depth, self.min_child_samples, self.subsample = max_depth, min_child_samples, subsample
        self.colsample_bytree, self.reg_lambda = colsample_bytree, reg_lambda
        self.class_count, self.random_state = class_count, random_state

    def fit_predictor(self, x: np.ndarray, y: np.ndarray) -> BoostedTrees:
        import lightgbm

        self.check_parameters()
        options = {key: value for key, value in self.get_params().items() if key not in ("n_estimators", "class_count")}
        options |= {
            "objective": {0: "l2", 2: "binary"}.get(self.class_count, "multiclass"),
            "bagging_freq": 1,
            "num_class": self.class_count if self.class_count > 2 else 1,
            "num_threads": _choose_thread_count(x),
            "verbose": -1,
            "deterministic": True,
            "force_row_wise": True,
            "min_data_in_bin": 1,
        }
        booster = lightgbm.train(options, lightgbm.Dataset(x, y), self.n_estimators, keep_training_booster=True)
        return BoostedTrees(booster.model_to_string())
