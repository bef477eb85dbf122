"""A simulated table, and a short job on it."""

from pathlib import Path

from lhcml_dist.model_selection.settings import TableSimulation
from lhcml_dist.model_selection.simulate import write_table


def simulate(settings: TableSimulation, folder: Path) -> dict[str, object]:
    return {**write_table(settings, folder), "repeats": 3, "metric": "precision" if settings.classes else "r2"}
