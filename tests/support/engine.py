"""A Work object without a study."""

from pathlib import Path

from lhcml_dist.engines.resources import GB, Pool, Resources
from lhcml_dist.engines.work import Work
from lhcml_dist.store.progress import Progress
from lhcml_dist.store.run_directory import RunDirectory
from lhcml_dist.store.units import UnitStore


def create_work(directory="run", workers=0, pool=None):
    directory = Path(directory).absolute()
    pool = pool or Pool(2, 1, 0, Resources(2, 4 * GB))
    return Work(UnitStore(directory / "units"), Progress(RunDirectory(directory)), pool, workers)
