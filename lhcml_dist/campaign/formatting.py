"""Format a campaign's status, dry run and version comparison for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from lhcml_dist.errors import format_list

_MAX_LINES = 10


def format_status(status: Mapping[str, Any]) -> str:
    findings = status["findings"]
    lines = [status["verdict"], *("  {stage}, {input}: {text}".format(**finding) for finding in findings[:_MAX_LINES])]
    if len(findings) > _MAX_LINES:
        lines.append(f"  and {len(findings) - _MAX_LINES} more")
    for name, stage in status["stages"].items():
        lines += _format_stage_status(name, stage)
        for failure in [failure for failure in status["failures"] if failure["stage"] == name][:_MAX_LINES]:
            lines.append(f"  {failure['state']}: {format_list(failure['inputs'], 3)}: {failure['reason']}")
    lines += _format_outdated_hint(status["stages"])
    if status["notify_error"]:
        lines.append(f"Not notified: {status['notify_error']}")
    if status["running"]:
        lines.append(f"A run is in progress on {status['running']}.")
    if status["page"]:
        lines.append(f"Version {status['version']}, checked {status['checked']}. Open {status['page']}")
    return "\n".join(lines)


def format_preview(preview: Mapping[str, Any]) -> str:
    lines = []
    for name, stage in preview["stages"].items():
        if stage["error"]:
            lines.append(f"{name}: Error: {stage['error']}")
        else:
            lines.append(f"{name}: {stage['current']:,} inputs are up to date")
        for key, label in (("due", "would do"), ("left", "would leave"), ("dropped", "would drop")):
            lines += [_format_group(label, group) for group in stage.get(key, [])]
        lines += [_format_group("outdated:", group) for group in stage.get("outdated", [])]
        lines += [f"  Note: {note}" for note in stage["notes"]]
    return "\n".join([*lines, *_format_outdated_hint(preview["stages"])])


def format_comparison(comparison: Mapping[str, Any]) -> str:
    lines = []
    for name, differences in comparison["stages"].items():
        lines.append(f"{name}:")
        for kind, changes in differences.items():
            items = changes
            if isinstance(changes, dict):
                items = [f"{key} {old} -> {new}" for key, (old, new) in changes.items()]
            if items:
                lines.append(f"  {kind.replace('_', ' ')} ({len(items)}): {format_list(items, 4)}")
    return "\n".join(lines) or "They have the same results."


def _format_stage_status(name: str, stage: Mapping[str, Any]) -> Iterator[str]:
    partitions = [f"{count:,} {state}" for state, count in stage["partitions"].items() if count or state == "done"]
    inputs = "".join(f"; inputs {key}: {stage[key]:,}" for key in ("waiting", "removed") if stage[key])
    yield f"{name}: partitions: {', '.join(partitions)}{inputs}"
    if stage["error"]:
        yield f"  Error: {stage['error']}"
    yield from (_format_group("outdated:", group) for group in stage["outdated"][:_MAX_LINES])
    yield from (f"  Note: {note}" for note in stage["notes"])
    yield from (f"  Note on the input: {note}" for note in stage["study_notes"][:_MAX_LINES])


def _format_group(label: str, group: Mapping[str, Any]) -> str:
    return f"  {label} {group['inputs']:,} ({group['reason']}): {format_list(group['partitions'], 6)}"


def _format_outdated_hint(stages: Mapping[str, Any]) -> Iterator[str]:
    if any(stage.get("outdated") for stage in stages.values()):
        yield "Outdated results remain in use. To recompute them: lhcml campaign run FILE --outdated"
