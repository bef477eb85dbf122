"""Send new findings to the operator's command or webhook. The next run retries a failed delivery."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lhcml_dist.campaign.definition import Campaign
from lhcml_dist.campaign.history import NOTIFIED, PAGE
from lhcml_dist.campaign.status import format_count

_TIMEOUT_SECONDS = 60
_MAX_TEXT_FINDINGS = 20


def send_notifications(campaign: Campaign, version_number: int) -> str | None:
    """Deliver unsent findings, and return the errors, if any. They never contain the webhook's URL, a secret."""
    history, settings = campaign.history, campaign.settings.notify
    previous_versions = history.read_json(NOTIFIED) or {}
    notified_versions, errors = dict(previous_versions), []
    senders = {
        "command": partial(_run_command, settings.command or [], campaign.file.parent),
        "webhook": partial(_post_to_webhook, settings.webhook or ""),
    }
    for channel, send in senders.items():
        last_number = previous_versions.get(channel, 0)
        is_pending = getattr(settings, channel) and last_number < version_number
        findings = history.list_findings_after(last_number) if is_pending else []
        page_location = f"{history.store.location}/{PAGE}"
        if findings and (error := send(_encode_message(campaign.file.stem, version_number, page_location, findings))):
            errors.append(f"the {channel} failed: {error}")
        else:
            notified_versions[channel] = version_number
    if notified_versions != previous_versions:
        history.write_json(NOTIFIED, notified_versions)
    return "; ".join(errors) or None


def _encode_message(title: str, number: int, page_location: str, findings: Sequence[Mapping[str, Any]]) -> bytes:
    lines = [f"{title}, version {number}: {format_count(len(findings), 'new finding')}"]
    for finding in findings[:_MAX_TEXT_FINDINGS]:
        # Chat services render `text`. A code span keeps a file name from being parsed as markup or a mention.
        line = "{stage}, {input}: {text}".format(**finding).replace("`", "'")
        lines.append(f"- `{' '.join(line.split())}`")
    message = {"text": "\n".join(lines), "version": number, "page": page_location, "findings": findings}
    return json.dumps(message).encode()


def _run_command(command: str | list[str], directory: Path, message: bytes) -> str | None:
    options: dict[str, Any] = {"shell": isinstance(command, str), "cwd": directory, "timeout": _TIMEOUT_SECONDS}
    try:
        exit_status = subprocess.run(command, input=message, stdout=2, check=False, **options).returncode
    except OSError as error:
        return error.strerror
    except subprocess.TimeoutExpired:
        return f"it timed out after {_TIMEOUT_SECONDS} s"
    return f"exit status {exit_status}" if exit_status else None


def _post_to_webhook(webhook: str, message: bytes) -> str | None:
    url = os.path.expandvars(webhook)
    if not url.startswith(("http://", "https://")):
        return "its URL does not start with https://, or its environment variable is not set"
    try:
        request = urllib.request.Request(url, message, {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as error:
        return f"HTTP status {error.code}"
    except Exception as error:
        return type(getattr(error, "reason", error)).__name__
    return None
