"""A cluster profile: where a job runs, and what it may use there."""

import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lhcml_dist.keys import SettingsModel

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_duration(value: Any) -> int:
    """Return the seconds in 4h, 1h30m, 2 days, 04:00:00 or 1-12:00:00. A bare number is minutes, as in Slurm."""
    text = str(value).strip().lower()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        return sum(int(count or 0) * unit for count, unit in zip(clock.groups(), _UNIT_SECONDS.values(), strict=True))
    term = r"(\d+(?:\.\d+)?) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"
    if not re.fullmatch(f"(?:{term})+", text := f"{text}m" if text.isdecimal() else text):
        raise ValueError("write it as 90m, 4h, 2d or 04:00:00")
    return round(sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in re.findall(term, text)))


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Lines = Annotated[list[str], BeforeValidator(_wrap_in_list)]
Identifier = Annotated[str, Field(pattern=r"^[\w.,:@+/-]+$")]
Layout = Literal["single", "allocation", "jobqueue", "array"]


class Profile(SettingsModel):
    scheduler: Literal["local", "slurm", "htcondor", "ray", "dask"] = "local"
    """This machine, a batch scheduler, or a Ray or Dask cluster that is already running."""
    address: str | None = None
    """Address of a running cluster: auto, HOST:PORT or ray://HOST:PORT for Ray; tcp:// or tls://HOST:PORT for Dask."""
    workers: int | None = Field(None, ge=0, le=100_000)
    """Total number of workers; 0 runs in one process. Default: as many as fit."""
    nodes: int = Field(1, ge=1, le=10_000)
    """Nodes of a Slurm allocation, or the maximum number of concurrent jobs."""
    cpus: int | None = Field(None, ge=1)
    """Cores on each node. Default: all that may be used here, or 1 in a batch job."""
    memory_gb: float | None = Field(None, gt=0)
    """Memory on each node, in GB. Default: all that may be used here, or 2 for each core and 2 more in a batch job."""
    gpus: int | None = Field(None, ge=0)
    """GPUs on each node. With any, device=auto means cuda."""
    gpu_type: Identifier | None = None
    """Slurm's name for the kind of GPU, such as a100."""
    time: Annotated[int, BeforeValidator(parse_duration)] = Field(3600, ge=10)
    """Time limit of each job, such as 90m or 04:00:00. A run that needs longer is requeued."""
    restarts: int = Field(20, ge=0, le=200)
    """Maximum number of times that a run is requeued."""
    account: Identifier | None = None
    """Slurm's account, or HTCondor's accounting group."""
    partition: Identifier | None = None
    """Slurm's partition."""
    directives: Lines = []  # noqa: RUF012
    """Further lines for the scheduler, such as --qos=long or +JobFlavour = "workday". They take precedence."""
    setup: Lines = []  # noqa: RUF012
    """Shell commands that each job runs first, such as module load."""
    python: str | None = None
    """The Python that has this package, on the nodes. Default: the one that submits, or python3 in an image."""
    image: str | None = None
    """An Apptainer image to run in."""
    image_options: Lines = []  # noqa: RUF012
    """Further options of apptainer exec. The job's directories are always bound; GPUs add --nv."""
    connected: bool | None = None
    """Whether jobs can reach each other over the network. Default: yes under Slurm, no under HTCondor."""
    interface: Identifier | None = None
    """The network interface between nodes, such as ib0. Default: the one on the route to the other nodes."""
    shared_filesystem: bool = True
    """Whether the nodes see the inputs and the run directory. If not, HTCondor transfers them."""
    split_seconds: float = Field(120, ge=0)
    """Without a network between jobs, a stage that would take longer than this on one node goes to an array."""
    kerberos: bool = False
    """Have the scheduler forward your Kerberos ticket."""
    check: bool = True
    """Refuse a request that no present machine can meet. Turn it off where machines are added on demand."""

    @property
    def is_batch(self) -> bool:
        return self.scheduler in ("slurm", "htcondor")

    @property
    def node_cpus(self) -> int:
        return self.cpus or 1

    @property
    def node_megabytes(self) -> int:
        return int((self.memory_gb or 2 * self.node_cpus + 2) * 1e9) >> 20

    def choose_layout(self, engine: str) -> Layout:
        """Choose how a study with `engine` is distributed over the nodes."""
        if self.nodes == 1:
            return "single"
        connected = self.scheduler == "slurm" if self.connected is None else self.connected
        if connected and engine == "ray" and self.scheduler == "slurm":
            return "allocation"
        # From inside an image, the scheduler's commands are unavailable.
        return "jobqueue" if connected and engine == "dask" and self.shared_filesystem and not self.image else "array"

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not self.shared_filesystem and self.scheduler != "htcondor":
            raise ValueError("shared_filesystem: false needs HTCondor, whose file transfer Slurm and the rest lack.")
        if not self.is_batch and (batch_keys := [key for key in _BATCH_ONLY if key in self.model_fields_set]):
            raise ValueError(f"{batch_keys[0]} has no meaning for scheduler: {self.scheduler}. Name slurm or htcondor.")
        if self.scheduler == "htcondor" and (self.partition or self.gpu_type):
            raise ValueError("partition and gpu_type are Slurm's. Under HTCondor, add requirements to directives.")
        directives = "\n".join(self.directives)
        if re.search(r"(?m)(^|\s)(-M|--clusters?)\b", directives) and self.scheduler == "slurm":
            raise ValueError("directives: with --clusters, the job could not be found again. Export SLURM_CLUSTERS.")
        if re.search(r"(?i)--gres[= ]gpu|--gpus|request_?gpus", directives) and not self.gpus:
            raise ValueError("directives ask for GPUs, which the job would not use. Set gpus too.")
        options = {option for line in self.image_options for option in shlex.split(line)}
        if isolating_options := options & {"--cleanenv", "-e", "--containall", "-C"}:
            raise ValueError(
                f"image_options: {min(isolating_options)} would hide the allocation from the job. Leave it out."
            )
        if self.address and self.scheduler not in ("ray", "dask"):
            raise ValueError("address needs scheduler: ray or scheduler: dask.")
        return self


_BATCH_ONLY = ("nodes", "time", "account", "partition", "directives", "kerberos", "gpu_type")
