from pathlib import Path


def test_mean_t_reaches_a_plateau_and_rises_as_the_penalty_falls(run_job):
    settings = {"scan_centres": [3, 100, 200, 400], "scan_penalties": "1e-4,1e-7", "batch_size": 100, "report": True}
    summary, tables = run_job(data=None, scan=True, **settings)
    t = tables["scan"].pivot(index="centres", columns="penalty", values="mean_t")
    assert (t[1e-7] > t[1e-4]).all()
    assert t.loc[3, 1e-7] < 0.5 * t.loc[400, 1e-7]
    assert summary["scan"] == [{"sigma": 2, "centres": 100, "penalty": 1e-7, "levelled": True}]
    assert "Scan of centres" in Path("out/report.html").read_text()
