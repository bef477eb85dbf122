"""Settings of the calorimeter study and of its simulator."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lhcml_dist.keys import Apply, Fit, Input, OneOrMore, Positive, TimeZone
from lhcml_dist.studies.settings import DeviceSettings, Seeded

ColumnRole = Literal["event", "run", "lumi_block", "partition", "q", "timing", "nanoseconds"]


class LarSettings(DeviceSettings):
    train: Fit[Input] = None
    """Good data from one or more periods: tables of topo-clusters, or of any channels with one row per event."""
    data: Input = None
    """Tables to score, of the same kind as train."""
    model: Fit[Input] = None
    """A trained model to use instead of train: the directory of an earlier run, or its monitor.npz."""
    columns: Fit[OneOrMore[str] | None] = Field(None, min_length=1)
    """Channels to monitor. Default: the 16 series of a cluster table, or all numeric columns except times, counters
    and labels."""
    exclude: Fit[OneOrMore[str]] = []  # noqa: RUF012
    """Channels to exclude."""
    time: Fit[str | None] = None
    """Column of event times. Default: one named time, timestamp or datetime. Without one, row order is used."""
    timezone: Fit[TimeZone] = "UTC"
    """Time zone of timestamps that do not state one."""
    names: Fit[dict[ColumnRole, str]] = {}  # noqa: RUF012
    """Column names for event, run, lumi_block, partition, q, timing and nanoseconds, if they are not recognised."""
    gap: Fit[Positive | None] = None
    """Longest time between events, in seconds, that a window may span. Default: 100 times the median spacing in
    train."""
    grl: Fit[Input] = None
    """A Good Run List. Training uses only its luminosity blocks, and good_runs.xml is this list without the bad
    ones."""
    bursts: Fit[Input] = None
    """Known faults: a table with start and end times. They are excluded from training; those in data give recall, f1
    and good_time_vetoed."""
    method: Fit[Literal["scales", "paper"]] = "scales"
    """The loss. scales: each channel's residual, and its means over up to 256 events, in standard deviations. paper:
    each event's mean squared error."""
    false_alarms: Apply[float] = Field(1e-5, gt=0, le=0.2)
    """False-alarm rate: the threshold is the loss that this fraction of held-out good events exceeds."""
    burst_recall: Fit[float | None] = Field(None, gt=0, le=1)
    """Instead of false_alarms: use the highest threshold that detects this fraction of the bursts in train."""
    threshold: Apply[Positive | None] = None
    """Instead of false_alarms: a fixed threshold on the loss."""
    # Fit, because the threshold that burst_recall saves with the model depends on it.
    consecutive: Fit[int] = Field(2, ge=1)
    """Minimum number of consecutive flagged events in a veto window."""
    margin: Apply[float] = Field(0.001, ge=0, le=3600)
    """Seconds added to each end of a veto window."""
    block_share: Apply[float] = Field(0.05, ge=0, lt=1)
    """A luminosity block is bad if more than this fraction of its time is vetoed."""
    window: Fit[int] = Field(16, ge=2, le=1024)
    """Length of the network's input sequence, in events."""
    hidden: Fit[int] = Field(32, ge=1, le=1024)
    """Hidden size of the encoder and decoder LSTMs."""
    latent: Fit[int] = Field(4, ge=1, le=1024)
    """Size of the latent vector. If it is large, the network reconstructs faults too."""
    epochs: Fit[int] = Field(40, ge=1, le=10_000)
    """Maximum number of epochs. Each has up to 150 steps and is a checkpoint."""
    patience: Fit[int] = Field(2, ge=1)
    """Early stopping: the number of epochs without a lower held-out loss. Each of them halves the learning rate."""
    learning_rate: Fit[float] = Field(0.01, gt=0, le=1)
    """Initial learning rate of Adam."""
    train_events: Fit[int] = Field(1_000_000, ge=100, le=20_000_000)
    """Approximate limit on the number of training events. Above it, sequences are sampled evenly from all files."""

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if (self.train is None) == (self.model is None):
            raise ValueError("give train, the good data to learn from, or the model of an earlier run, but not both.")
        if self.model is not None and self.data is None:
            raise ValueError("data is missing. Give the tables to score.")
        threshold_keys = [
            key
            for key in ("threshold", "burst_recall", "false_alarms")
            if key in self.model_fields_set and getattr(self, key) is not None
        ]
        if len(threshold_keys) > 1:
            raise ValueError(f"{threshold_keys[0]} and {threshold_keys[1]} both set the threshold. Leave one out.")
        if self.burst_recall and (self.bursts is None or self.train is None):
            raise ValueError("burst_recall needs bursts, and train with those bursts in it.")
        return self


class LarSimulation(Seeded):
    good_runs: int = Field(4, ge=1, le=1000)
    """Number of training runs. Proton and heavy-ion runs alternate."""
    runs: int = Field(2, ge=1, le=1000)
    """Number of runs to score. Each has noise bursts, and every second one a slow fault."""
    blocks: int = Field(5, ge=3, le=200)
    """Number of one-minute luminosity blocks per run."""
    rate: float = Field(40, ge=5, le=500)
    """Events per second."""
    bursts: int = Field(10, ge=0, le=10_000)
    """Number of noise bursts in each run to score."""
    format: Literal["parquet", "root"] = "parquet"
    """File format of the cluster tables."""
