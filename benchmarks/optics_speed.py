"""The bpm and optics studies against omc3 and MAD-X, on LHC data."""

import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import lhcml_dist
from benchmarks.tools import find_public_data, measure_command, pin_to_one_core, report_measurement, time_call
from lhcml_dist.formats.kicks import write_turns
from lhcml_dist.learn.optics import harmonics, residuals
from lhcml_dist.learn.optics.lattice import compute_optics_change
from lhcml_dist.learn.optics.readings import PHASE, Readings
from lhcml_dist.studies.bpm.simulate import simulate_kick
from lhcml_dist.studies.optics.samples import generate_block
from tests.support.fodo_ring import compute_deviations, compute_rms
from tests.support.kicks import get_fault_flags, inject_faults, run_bpm, score_detection
from tests.support.madx import MadxLhc

OPTICS_FILES = {"injection": "opticsfile.1", "25 cm": "opticsfile.24_ctpps2"}


def run_omc3(input_directory, output_directory):
    """Run omc3's cleaning, harmonic analysis and Isolation Forest.

    Return the sets of (file, plane, name) that the cuts reject, and that the forest rejects.
    """
    from omc3.hole_in_one import hole_in_one_entrypoint
    from omc3.model.accelerators.lhc import Lhc
    from omc3.optics_measurements.iforest import identify_bad_bpms
    from tfs import read

    logging.disable(logging.WARNING)
    paths, output_directory = sorted(Path(input_directory).iterdir()), Path(output_directory)
    options = {"harpy": True, "clean": True, "unit": "mm", "autotunes": "transverse", "resonances": 2, "n_jobs": 1}
    hole_in_one_entrypoint(files=paths, outputdir=output_directory, **options)
    cut_faults, forest_faults = set(), set()
    for plane in "xy":
        analyses = [read(next(output_directory.rglob(f"{path.name}*.lin{plane}"))) for path in paths]
        names = identify_bad_bpms(SimpleNamespace(accelerator=Lhc), analyses, plane.upper())["NAME"]
        for path in paths:
            lines = next(output_directory.rglob(f"{path.name}*.bad_bpms_{plane}")).read_text().splitlines()
            cut_faults |= {(path.name, plane, line.split()[0]) for line in lines if line.strip()}
            forest_faults |= {(path.name, plane, name) for name in names}
    return cut_faults, forest_faults


def convert_omc3_faults(index, cut_faults, forest_faults):
    """Return flags on `index` for omc3's cuts, and for its cuts and forest together."""
    return [pd.Series(index.isin(faults), index) for faults in (cut_faults, cut_faults | forest_faults)]


def bench_bpm():
    """Six measured kicks with injected faults, and four long simulated ones, against omc3 on one core."""
    pin_to_one_core()
    data_directory = find_public_data("accelerator/optics/tbt_2024")
    paths = sorted(data_directory.iterdir())
    import omc3.hole_in_one  # noqa: F401  (keeps the import out of the timing)

    run_bpm(paths[0], "warmup", method="paper")
    seconds, baseline = time_call(run_bpm, data_directory, "baseline")
    omc3_seconds, omc3_faults = time_call(run_omc3, data_directory, "omc3")
    note = f"{seconds:.2f} s against {omc3_seconds:.1f} s"
    report_measurement("times faster than omc3, measured kicks", omc3_seconds / seconds, 10, note=note)
    seconds, paper_result = time_call(run_bpm, data_directory, "paper", method="paper")
    report_measurement("the same with method=paper", omc3_seconds / seconds)
    seconds, _ = measure_command("run", "bpm", f"files={data_directory}")
    report_measurement("the same from the command line, with the report", omc3_seconds / seconds)

    truth = inject_faults(paths, baseline.tables["bpms"], "injected", np.random.default_rng(7))
    flags = get_fault_flags(baseline)
    cut_flags, omc3_flags = convert_omc3_faults(flags.index, *omc3_faults)
    cut_flags_after, omc3_flags_after = convert_omc3_faults(flags.index, *run_omc3("injected", "omc3 injected"))
    for label, flags_before, flags_after, min_recall, max_changed_fraction in [
        ("default", flags, get_fault_flags(run_bpm("injected", "after")), 0.95, 0.01),
        ("omc3's cuts", cut_flags, cut_flags_after, None, None),
        ("omc3 with its forest", omc3_flags, omc3_flags_after, None, None),
    ]:
        recall, changed_fraction = score_detection(flags_before, flags_after, truth)
        report_measurement(
            f"{label}: recall of {len(truth)} faults", recall.mean(), min_recall, note=str(recall.round(2).to_dict())
        )
        note = f"{flags_before.mean():.1%} flagged before injection"
        report_measurement(f"{label}: other verdicts changed", changed_fraction, None, max_changed_fraction, note=note)
    report_measurement("agreement with omc3's cuts, before injection", (flags == cut_flags).mean())
    report_measurement("agreement with its cuts and forest", (flags == omc3_flags).mean())
    report_measurement("agreement of method=paper with those", (get_fault_flags(paper_result) == omc3_flags).mean())
    is_always_cut = cut_flags.groupby(["plane", "name"]).transform("all")
    report_measurement("fraction flagged of those that omc3 always cuts", flags[is_always_cut].mean())

    for seed in range(4):
        write_turns(Path(f"long/kick_{seed}.sdds"), simulate_kick(np.random.default_rng(seed), 536, 6600))
    seconds, omc3_seconds = time_call(run_bpm, "long", "long out")[0], time_call(run_omc3, "long", "omc3 long")[0]
    note = f"{seconds:.2f} s against {omc3_seconds:.1f} s"
    report_measurement("times faster than omc3, 6600 turns", omc3_seconds / seconds, 10, note=note)


def bench_bpm_denoising():
    """The rms phase error of simulated kicks: raw, after the low-rank model, and after an autoencoder over monitors."""
    from sklearn.neural_network import MLPRegressor

    def measure_phases(positions):
        centred = positions - positions.mean(1, keepdims=True)
        return harmonics.find_main_lines(harmonics.compute_spectra(centred), positions.shape[1]).phase

    phase_errors = {}
    for seed in range(4):
        exact, noisy = (
            simulate_kick(np.random.default_rng(seed), 536, 1000, noise)[0].positions for noise in (0, 0.085)
        )
        turns = (noisy - noisy.mean(1, keepdims=True)).T
        autoencoder = MLPRegressor(hidden_layer_sizes=(64, 8, 64), max_iter=300, tol=1e-6, random_state=seed)
        estimates = {
            "raw": noisy,
            "low rank": residuals.analyse_motion(noisy.astype("f4"), np.zeros((2, 536), int)).denoised,
            "autoencoder": autoencoder.fit(turns, turns).predict(turns).T,
        }
        for label, positions in estimates.items():
            differences = harmonics.wrap_phase(measure_phases(positions) - measure_phases(exact))
            phase_errors.setdefault(label, []).append(np.std(differences))
    for label, errors in phase_errors.items():
        report_measurement(f"{label}, in 1e-3 of 2 pi", 1000 * compute_rms(errors))


def bench_generator():
    """Rings with random errors, against MAD-X's twiss of the same rings, on one core."""
    pin_to_one_core()
    lattice_directory, sample_count = find_public_data("accelerator/optics/lattice"), 2000
    for label, optics_file in OPTICS_FILES.items():
        for has_bumps in (False, True):
            lhc = MadxLhc(lattice_directory, optics_file, has_bumps=has_bumps)
            design, lattice = lhc.compute_monitor_twiss(), lhc.ring.lattice
            generate_block(lattice, lhc.prior_sigma, 0, 0, 10, "cpu")
            seconds, block = time_call(generate_block, lattice, lhc.prior_sigma, 1, 0, sample_count, "cpu")
            block["phase"] = np.diff(block["phase"])
            pairs = {"phase": [], "beating": [], "dispersion": []}
            for index in np.flatnonzero(np.isfinite(block["tune"]).all(1))[:10]:
                lhc.set_errors(block["errors"][index])
                if (twiss := lhc.compute_monitor_twiss()) is not None:
                    for quantity, expected in compute_deviations(twiss, design).items():
                        pairs[quantity].append([expected, block[quantity][index]])
            for quantity, values in pairs.items():
                expected, actual = np.swapaxes(values, 0, 1)
                title = f"{label}, crossing bumps {'on' if has_bumps else 'off'}: rms error of {quantity}"
                report_measurement(title, compute_rms(actual - expected) / compute_rms(expected), None, 0.02)
        lhc.madx.input(
            "select, flag=twiss, clear; select, flag=twiss, class=monitor, column=name,betx,bety,mux,muy,dx;"
        )
        madx_seconds = min(time_call(lhc.madx.input, "twiss;")[0] for _ in range(5))
        note = f"{1e6 * seconds / sample_count:.0f} us against {madx_seconds:.2f} s"
        report_measurement(f"{label}: times faster per sample", madx_seconds / (seconds / sample_count), 300, note=note)


def fit_fixed_input_ridge(lhc, rng):
    """The published baseline: one input per pair of adjacent monitors, which is 0 if the pair was not measured."""
    from sklearn.linear_model import Ridge

    beta, monitor_count = lhc.ring.monitors[["beta_x", "beta_y"]].to_numpy().T, len(lhc.ring.monitors)
    plane, monitor = np.repeat([0, 1], monitor_count - 1), np.tile(np.arange(1, monitor_count), 2)
    end_beta, start_beta = beta[plane, monitor], beta[plane, monitor - 1]
    sigma = 1e-3 * np.sqrt(171 / end_beta + 171 / start_beta)
    kind = np.full(len(monitor), PHASE)
    readings = Readings(kind, plane, monitor, monitor - 1, sigma, start_beta / (end_beta + start_beta))
    errors = rng.normal(size=(20_000, len(lhc.prior_sigma))) * lhc.prior_sigma
    batches = [
        readings.extract_values(compute_optics_change(lhc.ring.lattice, batch)) for batch in np.split(errors, 40)
    ]
    features = np.vstack(batches) + readings.sample_noise(rng, len(errors))
    is_stable = np.isfinite(features).all(1)
    return Ridge(1e-3).fit(features[is_stable], errors[is_stable])


def bench_correction():
    """Beta-beating in MAD-X after correction, with phase noise of 1e-3 and a tenth of the monitors missing."""
    lattice_directory, rng = find_public_data("accelerator/optics/lattice"), np.random.default_rng(3)
    for label, optics_file in OPTICS_FILES.items():
        lhc = MadxLhc(lattice_directory, optics_file)
        design_phases = lhc.compute_monitor_twiss().set_index("name")[["mux", "muy"]]
        fixed_ridge, rows = fit_fixed_input_ridge(lhc, rng), []
        while len(rows) < 8:
            errors = rng.normal(size=len(lhc.prior_sigma)) * lhc.prior_sigma
            lhc.set_errors(errors)
            beating_before = lhc.compute_rms_beating()
            if beating_before == np.inf:
                continue
            measurement = lhc.measure_phases(rng)
            settings = {"model": lhc.model, "measurement": measurement, "report": False, "workers": 0}
            seconds, result = time_call(lhcml_dist.run, "optics", "default", **settings)
            paper_result = lhcml_dist.run("optics", "paper", method="paper", regressors="ridge", **settings)
            phases = measurement.set_index("name")[["mux", "muy"]].reindex(design_phases.index)
            fixed_input = np.nan_to_num(np.diff((phases - design_phases).T)).reshape(1, -1)
            dk1l, sigma = result.tables["errors"][["dk1l", "sigma"]].to_numpy().T
            beatings_after = []
            for estimate in (dk1l, fixed_ridge.predict(fixed_input)[0], paper_result.tables["errors"]["dk1l"]):
                lhc.set_errors(errors - np.asarray(estimate))
                beatings_after.append(lhc.compute_rms_beating())
            rows.append([beating_before, *beatings_after, compute_rms((dk1l - errors) / sigma), seconds])
            shutil.rmtree("default")
        beating_before, beating_after, fixed_beating, retrained_beating, rms_pull, seconds = np.median(rows, 0)
        note = f"from {beating_before:.1%}, in {seconds:.1f} s"
        report_measurement(f"{label}: median beating after, %", 100 * beating_after, note=note)
        for name, beating in (("on a fixed input", fixed_beating), ("retrained for those monitors", retrained_beating)):
            report_measurement(
                f"{label}: against ridge {name}", beating_after / beating, None, 0.5, note=f"it leaves {beating:.2%}"
            )
        report_measurement(f"{label}: rms of error over sigma", rms_pull)
