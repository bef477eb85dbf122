"""Settings of the ObsBox study, of its store profiles and of its simulator."""

from typing import Annotated, Literal

from pydantic import Field

from lhcml_dist.keys import PROFILE_MARKER, Apply, Execution, Fit, Input, Positive, SettingsModel
from lhcml_dist.studies.settings import DeviceSettings, Seeded


class ObsboxSettings(DeviceSettings):
    files: Input
    """HDF5 trigger files: a file, directory, glob or list. Or the features.zarr of an earlier run, which needs no raw
    files."""
    until: Apply[Literal["features", "detect", "cluster"]] = "cluster"
    """The last stage to run."""
    method: Fit[Literal["excursion", "paper"]] = "excursion"
    """excursion flags bunches whose envelope exceeds their noise level, and clusters the shapes of their bursts. paper
    runs PCA and an Isolation Forest on 29 features, and clusters whole envelopes."""
    window: Fit[int] = Field(16, ge=4, le=128)
    """Turns per envelope point. A power of two is fastest."""
    threshold: Fit[Positive] = 10
    """With method=excursion, the score above which a bunch is anomalous, in robust standard deviations of quiet
    bunches. 10 is a peak of about 1.5 times the noise; every further 17 doubles that."""
    contamination: Fit[float] = Field(0.001, gt=0, le=0.5)
    """With method=paper, the fraction of bunches that is flagged."""
    components: Fit[int] = Field(4, ge=1, le=29)
    """With method=paper, the number of principal components."""
    detector: Fit[Input] = None
    """An earlier run's directory, or its detector.npz. That detector is applied unchanged instead of fitting one."""
    cut: Fit[Positive] = 0.085
    """The DTW distance, as a fraction of the peak, within which shapes form one cluster or share a name."""
    clusters: Fit[int | None] = Field(None, ge=1)
    """The number of clusters. It replaces cut as the criterion for cutting the dendrogram."""
    clustering: Fit[Input] = None
    """An earlier run's directory, or its clusters.npz. Each anomaly is assigned to the nearest of its clusters, or to
    cluster -1 if it is farther than cut from all."""
    exact_limit: Fit[int] = Field(15_000, ge=10, le=50_000)
    """With more anomalies than this, only representatives are clustered, and the rest are assigned to the nearest."""
    names: Apply[Input] = None
    """The names.yaml of an earlier run. Its cluster names apply in addition to those in this run's names.yaml."""
    store: Execution[Annotated[str, PROFILE_MARKER]] = "local"
    """The name or path of a store profile, which sets the size and compression of segments in features.zarr."""
    device: Execution[Literal["auto", "cpu", "cuda"]] = "auto"
    """Where features and DTW distances are computed. auto is the CPU, since reading and decompression dominate."""


class StoreProfile(SettingsModel):
    segment_files: int = Field(32, ge=1)
    """The maximum number of trigger files per segment."""
    segment_gb: Positive = 2
    """The maximum size of a segment's trigger files, in GB on disk. A killed worker loses this much work."""
    segment_series: int = Field(65_536, ge=1)
    """A segment is written once it has this many series. Each takes 2.4 kB of a worker's memory."""
    chunk_series: int = Field(1024, ge=1)
    """Series per Zarr chunk, which is the unit of compression and of reading."""
    codec: Literal["lz4", "zstd", "zlib"] = "lz4"
    """The Blosc compressor."""
    level: int = Field(5, ge=0, le=9)
    """The compression level."""


class ObsboxSimulation(Seeded):
    triggers: int = Field(30, ge=1, le=100_000)
    """The number of trigger files."""
    unstable: float = Field(0.5, ge=0, le=1)
    """The fraction of triggers that contain an event. The five kinds of event alternate."""
    bunches: int = Field(96, ge=0, le=3443)
    """The maximum number of bunches per trigger. The minimum is half of it."""
    turns: int = Field(16384, ge=2048, le=1 << 20)
    """Turns per buffer. A real buffer has 65536."""
    compression: Literal["gzip", "none"] = "gzip"
    """The HDF5 compression. gzip uses shuffled chunks of 128 turns."""
    planes: Literal["b1h", "all"] = "b1h"
    """b1h is the horizontal plane of beam 1; all cycles through both beams and planes."""
