"""Holdout of table rows, for a sweep over a cv job."""

import numpy as np

from lhcml_dist.formats.tables import join_tables
from lhcml_dist.model_selection.holdout import TableSplit
from lhcml_dist.model_selection.metrics import resolve_metric
from lhcml_dist.model_selection.table_input import find_table_input
from lhcml_dist.studies.cv.settings import CvSettings


def split_inputs(settings: CvSettings, metric: str, fraction: float, seed: int) -> TableSplit:
    table_input, reader_notes = find_table_input(settings), list[str]()
    table = join_tables(table_input.sources, reader_notes)
    problem = table_input.make_problem(table, [])
    search_rows, holdout_rows = problem.split_holdout(fraction, seed, resolve_metric(settings.metric, problem.data))

    def make_overrides(rows: np.ndarray) -> dict[str, object]:
        return {
            "data": table.frame.iloc[rows].reset_index(drop=True),
            "task": "classification" if problem.data.class_count else "regression",  # auto may differ on fewer rows
            "folds": max(2, min(settings.folds, problem.select_subset(rows).count_possible_folds())),
        }

    description = f"{len(holdout_rows):,} rows"
    return TableSplit(make_overrides(search_rows), make_overrides(holdout_rows), description, reader_notes)
