"""Campaign support: each fill's gauges are ranked, by a frozen model if there are labels to train one."""

from lhcml_dist.errors import format_list
from lhcml_dist.formats.suffixes import is_table
from lhcml_dist.studies.base import Tables
from lhcml_dist.studies.nightly import Nightly, Reading


def _get_readings(tables: Tables) -> dict[str | None, Reading]:
    gauges = tables["gauges"]
    heated = gauges.loc[gauges["flagged"], "gauge"].tolist() if "flagged" in gauges else []
    return {None: Reading(gauges["score"].max(), f"signs of heating at {format_list(heated, 4)}" if heated else "")}


NIGHTLY = Nightly(
    "data",
    is_table,
    "fill",
    incidental=["model.npz"],
    saved={"model": "model.npz"},
    measure="highest score",
    read=_get_readings,
)
