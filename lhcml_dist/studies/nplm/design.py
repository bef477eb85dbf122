"""The configuration of the kernel model, and the split of a reference that makes its toys a valid null."""

from dataclasses import dataclass
from typing import Literal

TOYS_PER_UNIT = {"cpu": 100, "cuda": 2000}
SIGMA_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)
_DEFAULT_CANDIDATE_COUNT, _DEFAULT_MAX_RANK, _DEFAULT_RIDGE = 2000, 400, 0.05
_PAPER_CENTRE_COUNT, _PAPER_PENALTY = 1000, 1e-6
# A pool this many times the size of a toy approximates the population.
_MIN_POOL_MULTIPLE = 20

type NullMethod = Literal["spare", "removed", "permutation"]


@dataclass(frozen=True)
class ModelConfig:
    """The settings that determine a fit. None selects the method's default."""

    use_paper_method: bool = False
    sigmas: tuple[float, ...] | None = None
    centre_count: int | None = None
    penalty: float | None = None
    expected: float | None = None
    standardise: bool = True
    converged: bool = False
    use_falkon: bool = False
    seed: int = 0

    @property
    def sigma_count(self) -> int:
        if self.sigmas:
            return len(self.sigmas)
        return 1 if self.use_paper_method else len(SIGMA_FACTORS)

    @property
    def candidate_count(self) -> int:
        """The number of centres from which the basis selects its pivots."""
        return self.centre_count or (_PAPER_CENTRE_COUNT if self.use_paper_method else _DEFAULT_CANDIDATE_COUNT)

    @property
    def matches_falkon(self) -> bool:
        """Whether the model is exactly Falkon's: no limit on the rank, and no overflow function."""
        return self.use_paper_method or self.use_falkon or self.centre_count is not None

    @property
    def max_rank(self) -> int:
        return self.candidate_count if self.matches_falkon else _DEFAULT_MAX_RANK

    @property
    def overflow_distance(self) -> float | None:
        if self.matches_falkon:
            return None
        return 4.0 if self.sigmas else 2.0

    def compute_ridge(self, event_count: float) -> float:
        """Return the penalty times the number of events in a fit."""
        penalty = self.penalty or (_PAPER_PENALTY if self.use_paper_method else None)
        return _DEFAULT_RIDGE if penalty is None else penalty * event_count


@dataclass(frozen=True)
class ReferenceSplit:
    """Of a shuffled reference, the first `fit_rows` rows are in each fit, and the first `total_rows` are used at all.

    Toys are `spare` rows, which are in no fit's reference; or rows `removed` from the reference for their fit; or, if
    the reference is too small for either, a `permutation` of the reference pooled with the batch.
    """

    null: NullMethod
    fit_rows: int
    total_rows: int

    @property
    def max_centre_count(self) -> int:
        """Centres are never toys unless pooled with the batch, so `removed` reserves half the rows for toys."""
        return self.fit_rows // 2 if self.null == "removed" else self.fit_rows


def split_reference(row_count: int, toy_size: float, requested_fit_rows: int | None) -> ReferenceSplit:
    """Split an unweighted reference. `requested_fit_rows` is None for the default."""
    fit_rows = min(requested_fit_rows or _get_default_fit_rows(toy_size), row_count)
    if split := _split_off_spare_rows(row_count, fit_rows, toy_size):
        return split
    can_remove_toys = fit_rows >= max(_MIN_POOL_MULTIPLE * toy_size, 4000)
    return ReferenceSplit("removed" if can_remove_toys else "permutation", fit_rows, fit_rows)


def split_weighted_reference(
    row_count: int, toy_size: float, requested_fit_rows: int | None, efficiency: float
) -> ReferenceSplit | None:
    """Return None if there are too few spare rows. `efficiency` is the effective sample size over `row_count`."""
    equivalent_size = toy_size / efficiency
    fit_rows = min(requested_fit_rows or min(_get_default_fit_rows(equivalent_size), row_count // 2), row_count)
    return _split_off_spare_rows(row_count, fit_rows, equivalent_size)


def _get_default_fit_rows(toy_size: float) -> int:
    return _round_up_to_power_of_two(max(8192, 32 * toy_size))


def _split_off_spare_rows(row_count: int, fit_rows: int, toy_size: float) -> ReferenceSplit | None:
    spare_rows = min(row_count - fit_rows, _round_up_to_power_of_two(max(16384, 32 * toy_size)))
    if spare_rows < max(_MIN_POOL_MULTIPLE * toy_size, 1000):
        return None
    return ReferenceSplit("spare", fit_rows, fit_rows + spare_rows)


def _round_up_to_power_of_two(value: float) -> int:
    """Rounding lets batches of similar size share one model of the reference."""
    return 1 << (int(value) - 1).bit_length()
