"""The interface of a scheduler, and the shell code that all job scripts share."""

import os
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lhcml_dist.errors import InputError, LhcmlError
from lhcml_dist.schedulers.profile import Layout, Profile

PRIVATE = "private"
"""The subdirectory of a submission that only its owner may read."""
OUTCOME = "outcome.json"
"""Once this exists, the submission has ended."""
BUNDLES = f"{PRIVATE}/bundles"
"""Lists the jobs of the next array, one per line."""
PEER_VARIABLE = "LHCML_PEER"
"""Environment variable that names another host on the cluster's network."""

_COMMAND_TIMEOUT = 120


@dataclass(frozen=True)
class JobRequest:
    name: str
    """Unique. Every job of the submission carries it, so that one query finds them all."""
    submission_directory: Path
    cwd: Path
    profile: Profile
    layout: Layout
    bind_paths: Sequence[str] = ()
    """Directories to bind into a container image."""


@dataclass(frozen=True)
class QueueEntry:
    id: str
    state: Literal["queued", "running", "held", "ended"]
    reason: str = ""


class CommandError(LhcmlError):
    """A scheduler's command failed, or timed out."""


class Scheduler(ABC):
    @abstractmethod
    def render_scripts(self, request: JobRequest) -> dict[str, str]:
        """Return the text of each file of the submission directory, by name."""

    @abstractmethod
    def submit(self, request: JobRequest) -> str:
        """Submit the scripts, and return the first job's id."""

    @abstractmethod
    def query_queue(self, name: str, directory: Path) -> list[QueueEntry]:
        """List all jobs of the submission `name`, with one command."""

    @abstractmethod
    def cancel(self, name: str, directory: Path) -> None: ...


class BatchScheduler(Scheduler):
    @abstractmethod
    def check_request(self, request: JobRequest) -> None:
        """Raises InputError for a request that can never be met."""

    @abstractmethod
    def submit_workers(self, directory: Path, name: str) -> str:
        """Submit one job of Dask workers, and return its id."""

    @abstractmethod
    def cancel_job(self, job_id: str) -> None: ...


def run_command(
    *arguments: str, cwd: Path | None = None, text: str | None = None, environment: Mapping[str, str] | None = None
) -> str:
    """Run a command with `text` as its input, and return its output. Raises CommandError if it fails."""
    try:
        process = subprocess.run(
            arguments,
            cwd=cwd,
            input=text or "",
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT,
            check=False,
        )
    except FileNotFoundError:
        raise CommandError(
            f"there is no {arguments[0]} on this machine. Use one of the cluster's login nodes"
        ) from None
    except subprocess.TimeoutExpired:
        raise CommandError(f"{arguments[0]} gave no answer in {_COMMAND_TIMEOUT} s") from None
    if process.returncode:
        raise CommandError(" ".join((process.stderr or process.stdout or f"{arguments[0]} failed").split()).rstrip("."))
    return process.stdout


def check_kerberos_ticket() -> None:
    try:
        run_command("klist", "-s")
    except CommandError:
        raise InputError("cluster: this profile forwards a Kerberos ticket, and there is none. Run kinit.") from None


def quote_argument(text: object) -> str:
    return shlex.quote(str(text))


def render_prelude(request: JobRequest, log: str) -> list[str]:
    """Render the profile's setup commands, and store the command that starts a role in "${lhcml[@]}"."""
    profile = request.profile
    setup = [f"{{ {line}\n}} || {{ echo 'Error: setup command {number} of the profile failed.' >&2; exit 2; }}"
             for number, line in enumerate(profile.setup, 1)]  # fmt: skip
    if setup:
        setup.append("set +eu")
    python = quote_argument(profile.python or ("python3" if profile.image else sys.executable))
    if profile.image:
        mounts = [f"--mount={_format_mount(directory)}" for directory in request.bind_paths]
        options = [argument for line in profile.image_options for argument in shlex.split(line)]
        arguments = shlex.join([*(["--nv"] if profile.gpus else []), *mounts, *options, profile.image])
        python = f'apptainer exec --pwd "$PWD" {arguments} {python}'
    command = f"lhcml=({python} -m lhcml_dist.batch)"
    if not profile.shared_filesystem:
        return ["sandbox=$PWD", *setup, 'cd "$sandbox" || exit 2', command]
    return [
        f"directory={quote_argument(request.submission_directory)}",
        f'cd {quote_argument(request.cwd)} && [ -d "$directory" ] || '
        f"{{ echo {quote_argument(_NOT_SHARED_MESSAGE)} >&2; exit 2; }}",
        f'[ -e "$directory/{OUTCOME}" ] && exit 0',
        f'exec >> "$directory/{log}.log" 2>&1',
        *setup,
        'cd "$directory" || exit 2',
        command,
    ]


_NOT_SHARED_MESSAGE = "Error: this node does not see the run directory. Submit from a directory that the nodes share."


def _format_mount(directory: str) -> str:
    """Apptainer reads the option as a line of CSV."""
    return ",".join(
        '"{}"'.format(field.replace('"', '""')) for field in ("type=bind", f"src={directory}", f"dst={directory}")
    )


def render_exports(names: Sequence[str]) -> list[str]:
    return [f"export {name}={quote_argument(os.environ[name])}" for name in names if name in os.environ]
