import os
import signal
import urllib.error
import urllib.request

import numpy as np
import pytest

from lhcml_dist.engines.resources import GB, Pool, Resources
from lhcml_dist.engines.work import Work
from lhcml_dist.store.progress import Progress
from lhcml_dist.store.run_directory import RunDirectory
from lhcml_dist.store.units import Unit, UnitStore


@pytest.mark.dask
def test_pool_retries_unit_of_killed_worker_and_rejects_unauthenticated_clients(tmp_path):
    import distributed

    def kill_worker(marker_path, always):
        if always or not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"threads": np.array(os.environ["OMP_NUM_THREADS"])}

    pool = Pool(2, 1, 0, Resources(2, 4 * GB), "dask")
    with Work(UnitStore(tmp_path / "units"), Progress(RunDirectory(tmp_path)), pool, 2) as work:
        units = [
            Unit("once", kill_worker, (tmp_path / "a", False)),
            Unit("always", kill_worker, (tmp_path / "b", True)),
        ]
        results = {unit.key: result for unit, result in work.iterate_outcomes("stage", units)}
        assert results["once"]["threads"] == "1"
        assert results["always"].fatal
        scheduler = work._engine._connection.client.cluster.scheduler
        with pytest.raises(OSError, match=r"Timed out|reset by peer|closed"):
            distributed.Client(scheduler.address.replace("tls", "tcp"), timeout=1)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="404"):
            opener.open(f"http://127.0.0.1:{scheduler.http_server.port}/json/identity.json")
