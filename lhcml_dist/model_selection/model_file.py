"""The artifact schema of a saved model. See storage/schemas/model.schema.json."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from lhcml_dist.learn.tabular import preprocessing
from lhcml_dist.learn.tabular.boosting import BoostedTrees
from lhcml_dist.learn.tabular.calibration import MarginScaling, PlattScaling
from lhcml_dist.learn.tabular.forest import BinnedForest
from lhcml_dist.learn.tabular.imported import ImportedEstimator
from lhcml_dist.learn.tabular.linear import LinearModel
from lhcml_dist.learn.tabular.neighbors import Neighbors
from lhcml_dist.learn.tabular.network import DenseLayers
from lhcml_dist.learn.tabular.pipeline import FittedPipeline
from lhcml_dist.learn.tabular.svm import Kernel, SupportVectorMachine
from lhcml_dist.learn.tabular.tree import DecisionTrees, Tree
from lhcml_dist.store.artifacts import ArtifactSchema

MODEL_SCHEMA = ArtifactSchema("model", 1, "model.npz", compress=True)
# These names, and the field names of these classes, are the stored format. The classes may move or be renamed.
KINDS: dict[str, Any] = {
    "pipeline": FittedPipeline,
    "one_hot_encoder": preprocessing.OneHotEncoder,
    "imputer": preprocessing.Imputer,
    "projection": preprocessing.Projection,
    "standardizer": preprocessing.Standardizer,
    "binner": preprocessing.Binner,
    "linear_model": LinearModel,
    "dense_layers": DenseLayers,
    "support_vector_machine": SupportVectorMachine,
    "kernel": Kernel,
    "platt_scaling": PlattScaling,
    "margin_scaling": MarginScaling,
    "decision_trees": DecisionTrees,
    "tree": Tree,
    "binned_forest": BinnedForest,
    "boosted_trees": BoostedTrees,
    "neighbors": Neighbors,
    "imported_estimator": ImportedEstimator,
}
_KIND_NAMES = {kind: name for name, kind in KINDS.items()}


def encode_pipelines(value: Any) -> Any:
    """Convert pipelines, or any part of one, to artifact content. skops stores objects that are not in `KINDS`."""
    if value is None or isinstance(value, str | int | float | np.generic | np.ndarray):
        return value
    if type(value) in (list, tuple):
        return list(map(encode_pipelines, value))
    if type(value) is dict:
        return {"kind": "mapping", "items": {key: encode_pipelines(item) for key, item in value.items()}}
    if name := _KIND_NAMES.get(type(value)):
        return {"kind": name} | {field.name: encode_pipelines(getattr(value, field.name)) for field in fields(value)}
    import skops.io

    return {"kind": "skops", "bytes": np.frombuffer(skops.io.dumps(value), np.uint8)}


def decode_pipelines(content: Any, load_object: Callable[[bytes], Any]) -> Any:
    """Invert `encode_pipelines`. `load_object` loads the bytes of a skops file."""
    match content:
        case list():
            return [decode_pipelines(item, load_object) for item in content]
        case {"kind": "mapping", "items": dict(items)}:
            return {key: decode_pipelines(item, load_object) for key, item in items.items()}
        case {"kind": "skops", "bytes": array}:
            return load_object(array.tobytes())
        case {"kind": name, **attributes}:
            return KINDS[name](**{str(key): decode_pipelines(item, load_object) for key, item in attributes.items()})
    return content
