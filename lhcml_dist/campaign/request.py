"""The options of one campaign run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lhcml_dist.campaign.history import LedgerRow
from lhcml_dist.campaign.partitions import Ranges


@dataclass(frozen=True)
class Request:
    """Which stages and inputs to process, and what to recompute although it is up to date."""

    stages: Sequence[str] = ()
    """Empty for all stages."""
    ranges: Ranges = field(default_factory=Ranges)
    force: bool = False
    """Recompute the selected inputs without using cached units."""
    refit: bool = False
    """Fit again. `ranges` then selects the inputs to fit on, and all inputs are recomputed."""
    outdated: bool = False
    """Recompute the selected results, and the fits, that other versions of algorithms or libraries made."""

    def includes_stage(self, name: str) -> bool:
        return not self.stages or name in self.stages

    def includes_input(self, row: LedgerRow) -> bool:
        return self.ranges.contains_input(row.name, row.partition, row.day)
