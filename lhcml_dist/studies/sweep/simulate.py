"""A simulated table, and a short sweep on it."""

from pathlib import Path

from lhcml_dist.model_selection.settings import TableSimulation
from lhcml_dist.model_selection.simulate import write_table


def simulate(settings: TableSimulation, directory: Path) -> dict[str, object]:
    table_keys = write_table(directory, settings.rows, settings.classes, settings.seed)
    return {**table_keys, "model": "gb", "trials": 24}
