"""Campaign support: the network is trained once, and scores each new file."""

from lhcml_dist.formats.suffixes import is_table
from lhcml_dist.studies.base import Tables
from lhcml_dist.studies.lar.settings import LarSettings
from lhcml_dist.studies.nightly import Nightly, Reading


def _get_readings(tables: Tables) -> dict[str | None, Reading]:
    readings: dict[str | None, Reading] = dict.fromkeys(tables["files"]["file"], Reading(0))
    bad_block_counts = tables["files"].set_index("file")["bad_blocks"]
    for file, windows in tables["windows"].groupby("file"):
        channels = windows.loc[windows["events"].idxmax(), "channels"]
        finding = f"{len(windows)} veto {'windows' if len(windows) > 1 else 'window'}; the longest in {channels}"
        if bad_block_counts[file]:
            finding += f"; bad luminosity blocks: {bad_block_counts[file]}"
        readings[str(file)] = Reading(len(windows), finding)
    return readings


def _get_threshold_overrides(settings: LarSettings) -> dict[str, float | None]:
    """The frozen model holds the threshold for `burst_recall`, which needs `train`. Any other follows the settings."""
    if settings.burst_recall:
        return {"burst_recall": None}
    return {} if settings.threshold else {"false_alarms": settings.false_alarms}


def _get_scoring_tasks(settings: LarSettings) -> list[str]:
    """With `burst_recall`, the scores determine the saved threshold."""
    return ["lar.reconstruction"] if settings.burst_recall else ["lar.predictor", "lar.score", "lar.reconstruction"]


NIGHTLY = Nightly(
    "data",
    is_table,
    "run",
    rows=dict.fromkeys(["events", "windows", "blocks", "files"], "file"),
    max_inputs_per_run=200,
    incidental=["monitor.npz"],
    saved={"model": "monitor.npz"},
    reread=["grl", "bursts"],
    get_apply_overrides=_get_threshold_overrides,
    get_apply_tasks=_get_scoring_tasks,
    measure="veto windows",
    read=_get_readings,
)
