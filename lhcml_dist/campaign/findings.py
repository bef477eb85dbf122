"""Select a night's findings. A test is one if its Holm-adjusted p-value is at most `alpha`, or is undecided."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from lhcml_dist.campaign.history import Ledger, LedgerRow

_UNDECIDED = "undecided"
_ROUNDING_TOLERANCE = 1e-9


class StageResults(NamedTuple):
    """What a stage computed in this run."""

    rows: Ledger
    previous_rows: Ledger
    processed_paths: Sequence[str]
    upper_bound_paths: Collection[str]
    """The inputs whose p-value is only an upper bound. Such a test is never reported as good."""
    is_test: bool


def select_findings(stages: Mapping[str, StageResults], alpha: float, version_number: int) -> list[dict[str, Any]]:
    """Return the findings that are new in this version, and update `finding` and `since` in each stage's `rows`.

    The tests of all stages form one family.
    """
    candidates = [
        (name, stage.rows[path])
        for name, stage in stages.items()
        for path in stage.processed_paths
        if stage.rows[path].finding
    ]
    p_values = {
        (name, row.path): row.value for name, row in candidates if stages[name].is_test and row.value is not None
    }
    insignificant_tests = _find_insignificant_tests(p_values, alpha)
    findings = []
    for name, row in candidates:
        stage, is_insignificant = stages[name], (name, row.path) in insignificant_tests
        if is_insignificant and row.path in stage.upper_bound_paths:
            row, is_insignificant = row._replace(finding=_describe_undecided(row, alpha / len(p_values))), False
        previous = stage.previous_rows.get(row.path)
        first_version = _get_first_version(row, previous)
        # A known finding whose p-value is about the same stays one, even if it is recomputed in a larger family.
        is_repeated = previous and first_version and (row.value or 0) <= 2 * (previous.value or 0)
        if is_insignificant and not is_repeated:
            stage.rows[row.path] = row._replace(finding="")
            continue
        stage.rows[row.path] = row._replace(since=first_version or version_number)
        if not first_version:
            location = {"stage": name, "partition": row.partition, "input": row.name}
            findings.append(location | {"text": row.finding, "result": row.result})
    return findings


def _find_insignificant_tests[Key](p_values: Mapping[Key, float], alpha: float) -> set[Key]:
    if not p_values:
        return set()
    import numpy as np

    from lhcml_dist.learn.kernel.p_values import adjust_holm

    adjusted = adjust_holm(np.array(list(p_values.values()), float))
    return {key for key, p in zip(p_values, adjusted, strict=True) if p > alpha * (1 + _ROUNDING_TOLERANCE)}


def _get_first_version(row: LedgerRow, previous: LedgerRow | None) -> int:
    """Return the version that first reported this finding, or 0 if it is new."""
    if previous is None or not previous.finding or previous.fingerprint != row.fingerprint:
        return 0
    is_newly_decided = previous.finding.startswith(_UNDECIDED) and not row.finding.startswith(_UNDECIDED)
    return 0 if is_newly_decided else previous.since


def _describe_undecided(row: LedgerRow, level: float) -> str:
    return (
        f"{_UNDECIDED}: it lies beyond all toys (p \u2264 {row.value:.2g}), but they are too few for the night's level "
        f"of {level:.2g}. Raise max_toys"
    )
