"""Generate and install the cron, scrontab, HTCondor or systemd entry that runs a campaign daily."""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from platformdirs import user_config_path

from lhcml_dist.errors import InputError, RunError
from lhcml_dist.schedulers.base import CommandError, run_command
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.store.files import write_text

_INHERITED_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "SLURM_CONF", "CONDOR_CONFIG")
_SCRONTAB_OPTIONS = "--time=12:00:00 --cpus-per-task=2 --mem=7G --output=/dev/null"


@dataclass(frozen=True)
class Schedule:
    """A daily run of the campaign `file`, started by `timer`."""

    file: Path
    timer: str
    hour: int
    minute: int

    @classmethod
    def from_time_of_day(cls, file: Path, timer: str, time_of_day: str) -> Self:
        match = re.fullmatch(r"([01]?\d|2[0-3])(?:[:h.]([0-5]\d))?", time_of_day.strip())
        if not match:
            raise InputError(f"--at {time_of_day}: write a time of day such as 02:30.")
        if re.search(r"[\0-\x1f]", str(file)):
            raise InputError(f"{file!r} has a control character, which a timer entry cannot contain. Rename it.")
        return cls(file, timer, int(match[1]), int(match[2] or 0))

    @property
    def name(self) -> str:
        """Identifies the installed entry, so it must be the same in every release."""
        return f"lhcml-{compute_digest(str(self.file))[:8]}"

    @property
    def shell_command(self) -> str:
        """The command to run. It sets its own environment, since timers provide almost none."""
        variables = [f"{name}={os.environ[name]}" for name in _INHERITED_VARIABLES if name in os.environ]
        arguments = ["env", *variables, sys.executable, "-m", "lhcml_dist", "campaign", "run", f"./{self.file.name}"]
        env_file, log_file = (shlex.quote(f"./{self.file.stem}.{suffix}") for suffix in ("env", "log"))
        script = f"set -a; [ ! -f {env_file} ] || . {env_file}; {shlex.join(arguments)}"
        return f"cd {shlex.quote(str(self.file.parent))} && {{ {script}; }} >> {log_file} 2>&1"

    def render_files(self) -> dict[str, str]:
        """Return the text of each file of the entry, by name."""
        cron_time = f"{self.minute} {self.hour} * * *"
        if self.timer == "cron":
            return {"crontab": self._render_block(f"{cron_time} {self.shell_command.replace('%', r'\%')}")}
        if self.timer == "scrontab":
            directive = f"#SCRON --job-name={self.name} {_SCRONTAB_OPTIONS}"
            return {"scrontab": self._render_block(directive, f"{cron_time} {self.shell_command}")}
        if self.timer == "htcondor":
            return {f"{self.name}.sub": self._render_submit_file()}
        command = re.sub(r'[\\"]', r"\\\g<0>", self.shell_command).replace("%", "%%").replace("$", "$$")
        service = f'[Service]\nType=oneshot\nExecStart=/bin/sh -c "{command}"\nSuccessExitStatus=3\n'
        timer = f"[Timer]\nOnCalendar=*-*-* {self.hour:02}:{self.minute:02}\nPersistent=true\n"
        return {f"{self.name}.service": service, f"{self.name}.timer": f"{timer}\n[Install]\nWantedBy=timers.target\n"}

    def install_entry(self) -> None:
        """Install the entry, replacing this campaign's earlier one. Other entries are unchanged."""
        try:
            for name, text in self.render_files().items():
                if self.timer in ("cron", "scrontab"):
                    block_pattern = f"(?ms)^# begin {self.name}$.*?^# end {self.name}\n?"
                    other_entries = re.sub(block_pattern, "", _read_crontab(name))
                    run_command(name, "-", text=f"{other_entries.rstrip()}\n{text}".lstrip("\n"))
                elif self.timer == "htcondor":
                    old_job_ids = run_command(
                        "condor_q", "-constraint", f'JobBatchName == "{self.name}"', "-af", "ClusterId"
                    )
                    run_command("condor_submit", "-", text=text)
                    for job_id in old_job_ids.split():
                        run_command("condor_rm", job_id)
                else:
                    write_text(user_config_path("systemd") / "user" / name, text)
            if self.timer == "systemd":
                run_command("systemctl", "--user", "daemon-reload")
                run_command("systemctl", "--user", "enable", "--now", f"{self.name}.timer")
        except CommandError as error:
            raise RunError(f"The entry could not be installed: {error}.") from None

    def _render_block(self, *lines: str) -> str:
        return "\n".join([f"# begin {self.name}", *lines, f"# end {self.name}\n"])

    def _render_submit_file(self) -> str:
        command = self.shell_command.replace("'", "''").replace('"', '""').replace("$", "$(DOLLAR)")
        keys = {"universe": "local", "executable": "/bin/sh", "arguments": f"\"-c '{command}'\"", "initialdir": "/"}
        keys |= {"cron_minute": str(self.minute), "cron_hour": str(self.hour), "cron_window": "43200"}
        keys |= {"on_exit_remove": "false", "batch_name": self.name}
        return "".join(f"{key} = {value}\n" for key, value in keys.items()) + "queue\n"


def _read_crontab(program: str) -> str:
    try:
        return run_command(program, "-l")
    except CommandError as error:
        # Treating any other error as an empty table would delete the user's entries.
        if "no crontab for" in str(error).lower():
            return ""
        raise
