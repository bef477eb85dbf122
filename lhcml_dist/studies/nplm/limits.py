"""Size and memory limits. `plan` checks them against headers, and the run checks them again against the events."""

from lhcml_dist.engines.resources import GB
from lhcml_dist.errors import InputError
from lhcml_dist.studies.nplm.design import ModelConfig, ReferenceSplit
from lhcml_dist.studies.nplm.settings import MAX_CENTRE_COUNT, MIN_REFERENCE_SIZE

MAX_COLUMN_COUNT = 1000
_MAX_CACHE_BYTES = 1_500_000_000
_PROCESS_BYTES = 500_000_000


def check_reference_size(row_count: int, positive_count: int, reference_size: int | str | None, origin: str) -> None:
    """`positive_count` is the number of rows whose weight is not 0."""
    if positive_count < MIN_REFERENCE_SIZE:
        raise InputError(
            f"{origin}: a reference of {positive_count} events is too small; give {MIN_REFERENCE_SIZE} or more."
        )
    if isinstance(reference_size, int) and reference_size > row_count:
        raise InputError(
            f"reference_size={reference_size}, but {origin} has only {row_count} events. "
            "Lower it, or use reference_size=all."
        )


def check_centre_count(row_count: int) -> None:
    if row_count > MAX_CENTRE_COUNT:
        raise InputError(f"centres: {row_count} rows are more than the limit of {MAX_CENTRE_COUNT}. Give fewer.")


def check_expected(expected: float, toy_size: float, split: ReferenceSplit) -> None:
    """`toy_size` is `expected` divided by a batch's event weight."""
    if toy_size > split.total_rows / 2:
        raise InputError(
            f"expected={expected:g} needs a reference at least twice the size of a toy, which has {toy_size:.6g} "
            f"events on average, so that toys can vary in number; a fit has {split.total_rows} events. "
            "Give more, or omit expected to test shapes."
        )


def check_toys_without_data(batch_size: int, split: ReferenceSplit, origin: str, *, is_scan: bool) -> None:
    """A permutation null needs a batch. A scan can take its toys from a reference of at least twice their size."""
    if split.null == "permutation" and not (is_scan and split.fit_rows >= 2 * batch_size):
        remedy = "a smaller batch_size or more events" if is_scan else "data, or a smaller batch_size or more events"
        raise InputError(
            f"{origin}: {split.fit_rows} reference events are too few to make toys of {batch_size} events without a "
            f"batch. Give {remedy}."
        )


def compute_cache_bytes(memory: int) -> int:
    """Return the memory for the reference's features. Features that exceed it are recomputed on each use."""
    return min(_MAX_CACHE_BYTES, memory // 5)


def estimate_memory(
    config: ModelConfig,
    *,
    has_centre_table: bool,
    scanned_centre_count: int,
    column_count: int,
    input_rows: int,
    reference_rows: int,
    batch_size: int,
    memory: int,
) -> tuple[int, int]:
    """Return the peak bytes of the driver and of one worker, if the kernel matrix has full rank.

    `input_rows` counts the whole reference and all batches, and `reference_rows` the rows that serve the largest
    batch, of `batch_size` events. Raises InputError if the sum exceeds `memory`.
    """
    row_bytes, row_count = 8 * column_count, reference_rows + batch_size
    candidate_count = max(config.candidate_count, scanned_centre_count)
    if not has_centre_table:
        candidate_count = min(candidate_count, row_count)
    rank = min(max(config.max_rank, scanned_centre_count), candidate_count)
    feature_bytes = min(compute_cache_bytes(memory), 8 * row_count * rank * config.sigma_count)
    matrix_bytes = 8 * rank * (candidate_count + (3 + config.sigma_count) * rank + 2 * batch_size)
    worker_bytes = _PROCESS_BYTES + feature_bytes + matrix_bytes + row_count * (2 * row_bytes + 100)
    driver_bytes = _PROCESS_BYTES + input_rows * row_bytes
    if driver_bytes + worker_bytes > memory:
        raise InputError(
            f"centres={candidate_count} with batches of up to {batch_size} events and {reference_rows} reference "
            f"events needs about {(driver_bytes + worker_bytes) / GB:.1f} GB of memory, and {memory / GB:.1f} GB may "
            "be used here. Lower centres or reference_size, or split the batch."
        )
    return driver_bytes, worker_bytes
