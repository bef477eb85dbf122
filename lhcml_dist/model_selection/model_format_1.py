"""Reads a format-1 model.skops: scikit-learn 1.9 pipelines in a ZIP archive of schema.json and .npy files.

The attributes named here are those in the stored files, and do not depend on the installed scikit-learn. No class
that a file names is imported, except for a user's estimator that has no built-in equivalent.
"""

import io
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lhcml_dist.learn.tabular.boosting import BoostedTrees
from lhcml_dist.learn.tabular.calibration import MarginScaling, PlattScaling
from lhcml_dist.learn.tabular.forest import BinnedForest
from lhcml_dist.learn.tabular.imported import ImportedEstimator
from lhcml_dist.learn.tabular.linear import export_linear_model
from lhcml_dist.learn.tabular.neighbors import fit_neighbors
from lhcml_dist.learn.tabular.network import DenseLayers
from lhcml_dist.learn.tabular.pipeline import FittedPipeline, Predictor
from lhcml_dist.learn.tabular.preprocessing import Binner, Imputer, OneHotEncoder, Projection, Standardizer, Step
from lhcml_dist.learn.tabular.svm import SupportVectorMachine, export_machine
from lhcml_dist.learn.tabular.tree import DecisionTrees, Tree

SCHEMA_MEMBER = "schema.json"
_TREE_FIELDS = ("left_child", "right_child", "feature", "threshold", "missing_go_to_left")


class _NoBuiltInEquivalentError(ValueError):
    """The stored object has no built-in equivalent."""


@dataclass(frozen=True)
class _StoredObject:
    """An object of the file. Its attributes are read on access."""

    archive: zipfile.ZipFile
    node: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        return _read_node(self.archive, self.node["content"]["content"][name])

    def get_class_name(self) -> str:
        """Return the name without its module for a class of scikit-learn or this package, and else an empty string."""
        return self.node["__class__"] if self.node["__module__"].startswith(("sklearn.", "lhcml_dist.")) else ""


def _read_node(archive: zipfile.ZipFile, node: dict[str, Any]) -> Any:
    match node["__loader__"]:
        case "JsonNode":
            return json.loads(node["content"])
        case "ListNode" | "TupleNode":
            return [_read_node(archive, item) for item in node["content"]]
        case "DictNode":
            return {key: _read_node(archive, item) for key, item in node["content"].items()}
        case "NdArrayNode" if node["type"] == "numpy":
            return np.load(io.BytesIO(archive.read(node["file"])), allow_pickle=False)[()]
        case "ObjectNode" | "TreeNode":
            return _StoredObject(archive, node)
    raise _NoBuiltInEquivalentError(f"it holds a {node['__module__']}.{node['__class__']}")


def read_format_1(
    archive: zipfile.ZipFile, load_object: Callable[[bytes], Any]
) -> tuple[list[FittedPipeline], dict[str, Any]]:
    """Return the pipelines, and the encoding, threshold and about. `load_object` loads the bytes of a skops file."""
    root = json.loads(archive.read(SCHEMA_MEMBER))

    def load_node(node: dict[str, Any]) -> Any:
        """Load one node through skops, as the root of a copy of the archive."""
        with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
            copy.writestr(SCHEMA_MEMBER, json.dumps(node | {key: root[key] for key in ("protocol", "_skops_version")}))
            for name in set(archive.namelist()) - {SCHEMA_MEMBER}:
                copy.writestr(name, archive.read(name))
        return load_object(content.getvalue())

    if root["content"].get("format_version", {}).get("content") != "1":
        load_node(root)  # reports untrusted types
        raise ValueError("it is not a model of format version 1")
    metadata, pipelines = _read_node(archive, root), []
    del metadata["format_version"]
    class_count = len(metadata["encoding"]["classes"])
    for pipeline in metadata.pop("pipelines"):
        *steps, (_, estimator) = pipeline.steps
        try:
            converted = _convert_estimator(estimator, class_count)
        except _NoBuiltInEquivalentError:
            imported = ImportedEstimator(load_node(estimator.node), class_count)
            converted = FittedPipeline([], imported, np.arange(class_count))
        pipelines.append(replace(converted, steps=[*(_convert_step(*step) for step in steps), *converted.steps]))
    return pipelines, metadata


def _convert_step(name: str, step: Any) -> Step:
    match name:
        case "text":
            _, encoder, columns = step.transformers_[0]
            return OneHotEncoder(columns, encoder.categories_)
        case "fill":
            return Imputer(step.statistics_)
        case "pca":
            return Projection(step.mean_, step.components_)
        case "scale":
            return _make_standardizer(step.mean_, step.scale_)
    raise ValueError(f"it has an unknown step '{name}'")


def _make_standardizer(mean: Any, scale: Any) -> Standardizer:
    return Standardizer(np.zeros(np.shape(mean)), np.asarray(mean), np.asarray(scale))


def _convert_estimator(estimator: Any, class_count: int) -> FittedPipeline:
    """Every class is present, since a saved model was fitted on all rows."""
    steps, target = list[Step](), None
    predictor: Predictor
    match estimator.get_class_name():
        case "LogisticRegression" | "Ridge":
            predictor = export_linear_model(estimator)
        case "SVC" | "SVR":
            predictor = _convert_machine(estimator, class_count)
        case "TransformedTargetRegressor" if _is_built_in_regressor(estimator):
            predictor = _convert_machine(estimator.regressor_, 0)
            target = _make_standardizer(estimator.transformer_.mean_, estimator.transformer_.scale_)
        case "DecisionTreeClassifier" | "DecisionTreeRegressor":
            predictor = _convert_trees([estimator])
        case "RandomForestClassifier" | "RandomForestRegressor" | "ExtraTreesClassifier" | "ExtraTreesRegressor":
            predictor = _convert_trees(estimator.estimators_)
        case "KNeighborsClassifier" | "KNeighborsRegressor":
            predictor = fit_neighbors(estimator, estimator._fit_X, estimator._y)
        case "Network":
            predictor = DenseLayers(estimator.weights_)
            target = _make_standardizer(estimator.offset_, estimator.scale_)
        case "RandomForest":
            steps = [Binner(estimator.edges_, np.zeros(len(estimator.edges_), int))]
            predictor = BinnedForest(estimator.roots_, estimator.nodes_, estimator.values_)
            target = _make_standardizer(estimator.offset_, 1.0)
        case "Boosting":
            predictor = BoostedTrees(estimator.text)
        case _:
            raise _NoBuiltInEquivalentError
    return FittedPipeline(steps, predictor, np.arange(class_count), None if class_count else target)


def _is_built_in_regressor(estimator: Any) -> bool:
    scaler = estimator.transformer_
    class_names = (estimator.regressor_.get_class_name(), scaler.get_class_name())
    return class_names == ("SVR", "StandardScaler") and scaler.with_mean and scaler.with_std


def _convert_machine(estimator: Any, class_count: int) -> SupportVectorMachine:
    machine = export_machine(estimator, estimator._gamma, estimator._n_support if class_count else None)
    if not class_count:
        return machine
    if len(estimator._probA):  # the stored sigmoid is that of the first class, in libsvm's sign convention
        return replace(machine, calibration=PlattScaling(-estimator._probA, estimator._probB, iterative=True))
    return replace(machine, calibration=MarginScaling(estimator.decision_function_shape == "ovr"))


def _convert_trees(estimators: list[Any]) -> DecisionTrees:
    trees = []
    for estimator in estimators:
        nodes, values = estimator.tree_.nodes, estimator.tree_.values
        trees.append(Tree(*map(np.array, [*(nodes[name] for name in _TREE_FIELDS), values[:, 0]])))
    return DecisionTrees(trees, single_precision=True)
