"""Simulates a FODO ring with the LHC's cells: its design, and a measurement with gradient errors.

The optics come from products of thick transfer matrices, independently of `learn.optics.lattice`, which they test.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from lhcml_dist.formats.tfs import write_tfs
from lhcml_dist.studies.optics.settings import OpticsSimulation

_QUADRUPOLE_LENGTH, _BEND_LENGTH = 3.1, 50.35
_RELATIVE_RMS_ERROR = 19e-4
_FRACTIONAL_TUNES = np.array([0.28, 0.31])


def build_fodo_ring(cells_per_arc: int) -> pd.DataFrame:
    """Return the columns name, keyword, l, k1l and angle, with strengths matched to `_FRACTIONAL_TUNES`."""
    rows = [("START", "MARKER", 0.0, 0.0, 0.0)]
    for arc in range(1, 9):
        locations = [f"{12 + index}R{arc}" for index in range(cells_per_arc)]
        locations += [f"{12 + index}L{arc % 8 + 1}" for index in reversed(range(cells_per_arc))]
        for location in locations:
            rows += [
                (f"MB.{location}.B1", "SBEND", _BEND_LENGTH, 0.0, np.pi / (8 * cells_per_arc)),
                (f"BPM.{location}.B1", "MONITOR", 0.0, 0.0, 0.0),
                (f"MQ.{location}.B1", "QUADRUPOLE", _QUADRUPOLE_LENGTH, 0.0, 0.0),
            ]
    ring = pd.DataFrame([*rows, ("END", "MARKER", 0.0, 0.0, 0.0)], columns=["name", "keyword", "l", "k1l", "angle"])

    def set_strengths(elements: pd.DataFrame, strengths: np.ndarray) -> pd.DataFrame:
        is_magnet = elements["keyword"] == "QUADRUPOLE"
        return elements.assign(k1l=np.where(is_magnet, strengths[is_magnet.cumsum() % 2], 0))

    def compute_tune_error(strengths: np.ndarray) -> np.ndarray:
        cell_advance = compute_twiss(set_strengths(ring[:7], strengths))[["mux", "muy"]].to_numpy()[-1]
        return cell_advance * 8 * cells_per_arc - 2 * cells_per_arc - _FRACTIONAL_TUNES

    return set_strengths(ring, optimize.fsolve(compute_tune_error, [-0.027, 0.025]))


def compute_twiss(ring: pd.DataFrame) -> pd.DataFrame:
    """Return `ring` with the periodic optics at each element's exit."""
    length, k1l, angle = (ring[name].to_numpy() for name in ("l", "k1l", "angle"))
    columns = {"s": length.cumsum()}
    for plane, focusing, bending in (("x", k1l + angle**2 / length.clip(1e-9), angle), ("y", -k1l, 0)):
        generators = np.zeros((len(ring), 3, 3))
        generators[:, 0, 1], generators[:, 1, 0], generators[:, 1, 2] = length, -focusing, bending
        matrices = linalg.expm(generators)
        for index in range(1, len(ring)):
            matrices[index] = matrices[index] @ matrices[index - 1]
        one_turn = matrices[-1]
        sine = np.sign(one_turn[0, 1]) * np.sqrt(1 - np.trace(one_turn[:2, :2]) ** 2 / 4)
        beta, alpha = one_turn[0, 1] / sine, (one_turn[0, 0] - one_turn[1, 1]) / (2 * sine)
        wave, slope = (matrices[:, :2, :2] @ np.array([beta, 1j - alpha]) / beta**0.5).T
        columns |= {f"bet{plane}": np.abs(wave) ** 2, f"alf{plane}": -(slope * wave.conj()).real}
        columns[f"mu{plane}"] = np.unwrap(np.angle(wave)) / (2 * np.pi)
        if plane == "x":
            initial_dispersion = np.append(np.linalg.solve(np.eye(2) - one_turn[:2, :2], one_turn[:2, 2]), 1)
            columns["dx"], columns["dpx"] = (matrices @ initial_dispersion).T[:2]
    return ring.assign(**columns)


def simulate(settings: OpticsSimulation, output_directory: Path) -> dict[str, Any]:
    rng, ring = np.random.default_rng(settings.seed), build_fodo_ring(settings.cells)
    model, magnets = compute_twiss(ring), ring[ring["keyword"] == "QUADRUPOLE"]
    pulls, large_indices = rng.normal(size=len(magnets)), rng.choice(len(magnets), settings.large, replace=False)
    pulls[large_indices] = rng.uniform(15, 30, settings.large) * rng.choice([-1, 1], settings.large)
    truth = magnets[["name"]].assign(dk1l=_RELATIVE_RMS_ERROR * pulls * magnets["k1l"], large=abs(pulls) >= 15)
    perturbed = compute_twiss(ring.assign(k1l=ring["k1l"].add(truth["dk1l"], fill_value=0)))
    tunes = {"Q1": model["mux"].iloc[-1], "Q2": model["muy"].iloc[-1]}
    write_tfs(output_directory / "twiss_elements.dat", model, tunes)
    for plane in "xy":
        is_measured = (ring["keyword"] == "MONITOR") & (rng.random(len(ring)) >= settings.missing)
        names, phase = ring.loc[is_measured, "name"].to_numpy(), perturbed.loc[is_measured, f"mu{plane}"].to_numpy()
        advances = {
            f"phase{plane}": np.diff(phase + rng.normal(0, settings.phase_noise, len(phase))) % 1,
            f"errphase{plane}": settings.phase_noise * 2**0.5,
            f"phase{plane}mdl": np.diff(model.loc[is_measured, f"mu{plane}"]) % 1,
        }
        table = pd.DataFrame({"name": names[:-1], "name2": names[1:], **advances})
        write_tfs(output_directory / "measurement" / f"phase_{plane}.tfs", table, {})
    truth.to_csv(output_directory / "truth.csv", index=False)
    return {"model": "twiss_elements.dat", "measurement": "measurement"}
