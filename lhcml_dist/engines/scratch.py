"""A private temporary directory, and child processes, that are removed even if this process is killed."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# A socket's path may have 107 bytes, of which Ray appends up to 64.
_MAX_ROOT_LENGTH = 24
_PROCESS_LIST = "processes"
# Its input has a line if the block ended, and none if this process died. A process id may have been reused,
# so its start time must match too. A scheduler signals every process of a job.
_CLEANUP_SCRIPT = f"""
trap '' HUP INT TERM USR1
read -r _ || {{
    while read -r id start_time; do
        [ "$(sed 's/.*) //' "/proc/$id/stat" | cut -d' ' -f20)" = "$start_time" ] && kill -9 "$id"
    done < "$0/{_PROCESS_LIST}"
    sleep 2
}}
rm -rf -- "$0"
"""


@contextmanager
def create_scratch_directory() -> Iterator[str]:
    """Yield a directory whose path is short enough for Unix sockets."""
    sandbox, root = os.environ.get("_CONDOR_SCRATCH_DIR"), tempfile.gettempdir()
    directory = tempfile.mkdtemp(prefix=".lhcml" if sandbox else "lhcml", dir=sandbox or _choose_short_root(root))
    command, null = ["sh", "-c", _CLEANUP_SCRIPT, directory], subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=null, stderr=null, start_new_session=True)
    handle = os.open(directory, os.O_RDONLY)
    try:
        # HTCondor kills the cleanup script with the job, but clears its sandbox, whose long name needs an alias.
        yield f"/proc/{os.getpid()}/fd/{handle}" if sandbox else directory
    finally:
        os.close(handle)
        process.communicate(b"\n")


def _choose_short_root(root: str) -> str:
    return root if len(os.fsencode(root)) <= _MAX_ROOT_LENGTH else "/tmp"


@contextmanager
def kill_children_on_exit(directory: str) -> Iterator[None]:
    """Kill the processes that the block starts if this one dies while the scratch `directory` exists."""
    existing_children = set(psutil.Process().children(recursive=True))
    yield
    with Path(directory, _PROCESS_LIST).open("a") as process_list:
        for child in set(psutil.Process().children(recursive=True)) - existing_children:
            with suppress(OSError):  # it has ended already
                print(
                    child.pid,
                    Path(f"/proc/{child.pid}/stat").read_text().rpartition(") ")[2].split()[19],
                    file=process_list,
                )
