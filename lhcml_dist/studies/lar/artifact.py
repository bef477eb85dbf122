"""The stored form of a model in monitor.npz. Its keys are spelled out, so that renaming a field cannot change it."""

import json
from collections.abc import Mapping
from typing import Any

from lhcml_dist.learn.calorimeter.anomaly_score import ResidualCalibration
from lhcml_dist.store.artifacts import ArtifactSchema, Content
from lhcml_dist.store.run_directory import refuse_later_format
from lhcml_dist.studies.lar.layout import Layout
from lhcml_dist.studies.lar.model import Model, ModelConfig

MONITOR_FILE = "monitor.npz"

# Each maps a stored key, the same as in format 1, to a dataclass field.
_LAYOUT_FIELDS = {
    "names": "names",
    "columns": "columns",
    "exclude": "exclude",
    "zone": "timezone",
    "levels": "offsets",
    "width": "column_count",
}
_CONFIG_FIELDS = {"method": "method", "window": "window", "hidden": "hidden", "latent": "latent", "gap": "gap_ns"}
_CALIBRATION_FIELDS = {
    "unit": "scale",
    "centre": "centre",
    "lengths": "lengths",
    "spreads": "spreads",
    "freedom": "degrees_of_freedom",
}


def encode_model(model: Model) -> Content:
    return {
        **_encode_fields(model.config, _CONFIG_FIELDS),
        "layout": _encode_fields(model.config.layout, _LAYOUT_FIELDS),
        "centre": model.centre,
        "scale": model.scale,
        "network": model.weights,
        "calibration": _encode_fields(model.calibration, _CALIBRATION_FIELDS) if model.calibration else None,
    }


def decode_model(content: Content) -> Model:
    layout = Layout(**_decode_fields(content["layout"], _LAYOUT_FIELDS))
    config = ModelConfig(layout, **_decode_fields(content, _CONFIG_FIELDS))
    calibration = None
    if content["calibration"]:
        calibration = ResidualCalibration(**_decode_fields(content["calibration"], _CALIBRATION_FIELDS))
    return Model(config, content["centre"], content["scale"], content["network"], calibration)


def _encode_fields(instance: object, fields: Mapping[str, str]) -> Content:
    return {key: getattr(instance, field) for key, field in fields.items()}


def _decode_fields(content: Content, fields: Mapping[str, str]) -> dict[str, Any]:
    return {field: content[key] for key, field in fields.items()}


def _migrate_format_1(version: int, members: Content) -> Content:
    def select_members(prefix: str) -> Content:
        return {name.removeprefix(prefix): array for name, array in members.items() if name.startswith(prefix)}

    record = json.loads(members["record"].item())
    refuse_later_format(record["format_version"], f"model: {MONITOR_FILE}")
    return {
        **record["design"],
        **{name: members[name] for name in ("centre", "scale", "good_losses")},
        "network": select_members("network."),
        "calibration": select_members("gauge.") or None,
        "threshold": record["threshold"],
    }


MONITOR_SCHEMA = ArtifactSchema("monitor", 1, MONITOR_FILE, _migrate_format_1)
