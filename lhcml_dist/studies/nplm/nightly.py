"""Campaign support: each new batch is tested against a frozen copy of the reference."""

from lhcml_dist.formats.suffixes import is_table
from lhcml_dist.studies.base import Tables
from lhcml_dist.studies.nightly import Nightly, Reading


def _get_readings(tables: Tables) -> dict[str | None, Reading]:
    from lhcml_dist.studies.nplm.reduction import describe_cause, format_p_value

    return {
        test["batch"]: Reading(
            test["p_value"],
            f"differs from the reference ({format_p_value(test['p_value'], test['p_method'])}), {describe_cause(test)}",
            is_upper_bound=test["p_method"] == "bound",
        )
        for test in tables["tests"].to_dict("records")
    }


NIGHTLY = Nightly(
    "data",
    is_table,
    "run",
    rows=dict.fromkeys(["tests", "widths", "features"], "batch"),
    max_inputs_per_run=2000,
    incidental=["p_adjusted", "flagged", "calibration.npz"],
    measure="p-value",
    is_test=True,
    alpha_key="alpha",
    read=_get_readings,
    is_empty_input=lambda reason: "no events" in reason,
)
