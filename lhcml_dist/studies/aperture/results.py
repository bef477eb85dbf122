"""The aperture study's summary and verdict."""

from collections.abc import Mapping
from typing import Any

from lhcml_dist.errors import format_list
from lhcml_dist.studies.base import Tables


def summarize_tables(tables: Tables) -> dict[str, Any]:
    extrapolation = tables["extrapolation"]
    summary: dict[str, Any] = {"outliers": len(tables["outliers"]), "curves": len(extrapolation)}
    if (studies := tables.get("studies")) is not None:
        summary |= {"studies": len(studies), "points": len(tables["points"])}
        summary |= {name: float(studies[name].mean()) for name in ("average", "average_regular")}
        summary |= {name: float(studies[name].min()) for name in ("minimum", "minimum_regular")}
    if len(extrapolation) and extrapolation["tracked"].notna().any():
        rows = extrapolation.dropna(subset="tracked")
        summary["coverage"] = float(rows["tracked"].between(rows["low"], rows["high"]).mean())
        for name, column in (("error", "da"), ("model2_error", "model2"), ("model4_error", "model4")):
            summary[name] = float((rows[column] / rows["tracked"] - 1).abs().median())
    return summary


def format_verdict(summary: Mapping[str, Any], tables: Tables) -> str:
    sentences = []
    if "studies" in summary:
        if tables["studies"]["searched"].any():
            scope = f" in {summary['studies']:,} studies" if summary["studies"] > 1 else ""
            sentences.append(f"{summary['outliers']:,} of {summary['points']:,} points{scope} are outliers.")
        else:
            sentences.append("There are too few seeds to look for outliers.")
        template = "The aperture is {average:.2f} sigma on average and {minimum:.2f} at least"
        template += "; without them, {average_regular:.2f} and {minimum_regular:.2f}." if summary["outliers"] else "."
        sentences.append(template.format_map(summary))
    if summary["curves"]:
        extrapolation = tables["extrapolation"]
        target_turns = format_list(f"{turns:.3g}" for turns in extrapolation["turns"].unique()[:3])
        da, low, high = extrapolation[["da", "low", "high"]].median()
        sentences.append(
            f"At {target_turns} turns, the median of {len(extrapolation):,} curves is {da:.2f} sigma, "
            f"with a 90% interval from {low:.2f} to {high:.2f}."
        )
    if "coverage" in summary:
        sentences.append(
            f"Against the tracking that was held back, the median error is {summary['error']:.1%} (scaling law 2: "
            f"{summary['model2_error']:.1%}), and the intervals cover {summary['coverage']:.0%}."
        )
    return " ".join(sentences) or "No curve is long enough to extrapolate."
