"""Campaign support: a frozen detector scores new triggers, and their anomalies are assigned to frozen clusters."""

from lhcml_dist.errors import format_list
from lhcml_dist.formats.obsbox import is_trigger_file
from lhcml_dist.studies.base import Tables
from lhcml_dist.studies.nightly import Nightly, Reading


def _get_readings(tables: Tables) -> dict[str | None, Reading]:
    if "anomalies" not in tables:
        return {}
    readings: dict[str | None, Reading] = dict.fromkeys(tables["triggers"]["file"], Reading(0))
    for file, anomalies in tables["anomalies"].groupby("file"):
        finding = f"{len(anomalies)} anomalous {'bunches' if len(anomalies) > 1 else 'bunch'}"
        if "clusters" in tables:
            labels = anomalies["name"].fillna("cluster " + anomalies["cluster"].astype(str))
            finding += f": {format_list(labels.replace('cluster -1', 'a new shape').unique(), 4)}"
        readings[str(file)] = Reading(len(anomalies), finding)
    return readings


NIGHTLY = Nightly(
    "files",
    is_trigger_file,
    "fill",
    rows=dict.fromkeys(["triggers", "anomalies"], "file"),
    incidental=["series"],
    editable=["names.yaml"],
    saved={"detector": "detector.npz", "clustering": "clusters.npz"},
    store="features",
    measure="anomalous bunches",
    read=_get_readings,
)
