"""Beam-based collimator alignment for any implementation of `Machine`. Positions are in mm, and angles in mrad."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from lhcml_dist.errors import RunError
from lhcml_dist.learn.traces.spikes import SAMPLES_BEFORE_PEAK

JAW_LENGTH = 1.0
"""In metres."""
_TEST_ANGLE = 1.5
_CLEARANCE = 0.15
_REQUIRED_CONSECUTIVE_SPIKES = 2
_MAX_STOP_COUNT = 200
_COINCIDENCE_SECONDS = 0.5


@dataclass(frozen=True)
class Collimator:
    """A collimator, with the beam centre and beam size (`sigma`) that are expected before alignment."""

    name: str
    beam: int
    centre: float
    sigma: float


@dataclass(frozen=True)
class Move:
    """A request to step one jaw of collimator `name` inwards until the losses exceed `threshold`."""

    name: str
    side: int
    """1 for the left jaw, whose position decreases towards the beam, and -1 for the right."""
    threshold: float


@dataclass(frozen=True)
class Stop:
    """The result of a `Move`."""

    time: float
    """The machine's `clock` when the jaw stopped."""
    position: float
    window: np.ndarray
    """Losses at 100 Hz, from 4 s before their peak to 6 s after it."""


class Machine(Protocol):
    """The interface through which `align` moves jaws and reads beam losses.

    Attributes
    ----------
    clock : float
        The current time in seconds.
    collimators : sequence of Collimator
        The first of each beam is its primary collimator, whose `sigma` is taken as exact.
    """

    clock: float
    collimators: Sequence[Collimator]

    def recent_losses(self, name: str) -> np.ndarray:
        """Return the last few seconds of losses at collimator `name`."""

    def approach(self, moves: Sequence[Move]) -> Mapping[str, Stop]:
        """Execute `moves` simultaneously, and return their stops by collimator name."""

    def retract(self, name: str, distance: float, angle: float) -> None:
        """Move both jaws of collimator `name` outwards by `distance`, and set their angle to `angle`."""

    def accept(self, move: Move) -> None:
        """Receive the notification that the jaw of `move` is aligned to the halo."""


type Classifier = Callable[[np.ndarray, float], bool]
type _Procedure[Result] = Generator[Move, tuple[Stop, bool], Result]
"""A coroutine that yields each move, and receives its stop and whether that stop is cross-talk."""
type _ResultRow = tuple[str, int, float, float, float]


def align(machine: Machine, classify: Classifier, parallel: bool) -> pd.DataFrame:
    """Align every collimator of `machine`.

    Parameters
    ----------
    machine : Machine
        Controls the jaws.
    classify : callable
        `classify(window, position_sigma)` returns whether a stop's losses are an alignment spike. `position_sigma`
        is the jaw's distance from the expected centre, in units of the expected beam size.
    parallel : bool
        If true, one jaw of each beam moves at a time. Otherwise the beams are aligned in sequence.

    Returns
    -------
    pandas.DataFrame
        A row for each collimator, sorted by name: collimator, beam, centre (mm), sigma (mm) and angle (mrad).

    Raises
    ------
    RunError
        If a jaw stops 200 times without two consecutive alignment spikes.
    """
    aligner = _Aligner(machine, classify)
    beams = sorted({collimator.beam for collimator in machine.collimators})
    procedures = [aligner.align_beam(beam) for beam in beams]
    rows = []
    for concurrent_procedures in [procedures] if parallel else [[procedure] for procedure in procedures]:
        pending_moves = {procedure: next(procedure) for procedure in concurrent_procedures}
        while pending_moves:
            stops = machine.approach(list(pending_moves.values()))
            for procedure, move in list(pending_moves.items()):
                stop = stops[move.name]
                try:
                    pending_moves[procedure] = procedure.send((stop, _is_cross_talk(stop, stops)))
                except StopIteration as completion:
                    rows += completion.value
                    del pending_moves[procedure]
    table = pd.DataFrame(rows, columns=["collimator", "beam", "centre", "sigma", "angle"])
    return table.sort_values("collimator", ignore_index=True)


@dataclass(frozen=True)
class _Aligner:
    machine: Machine
    classify: Classifier

    def align_beam(self, beam: int) -> _Procedure[list[_ResultRow]]:
        """Align each collimator of `beam`. Aligning the primary before and after it gives the halo edge in sigma."""
        primary, *secondaries = (collimator for collimator in self.machine.collimators if collimator.beam == beam)
        primary_angle = yield from self.measure_angle(primary)
        centre, _ = yield from self.align_both_jaws(primary, primary_angle, _CLEARANCE)
        rows = [(primary.name, beam, centre, primary.sigma, primary_angle)]
        for collimator in secondaries:
            angle = yield from self.measure_angle(collimator)
            _, primary_half_gap_before = yield from self.align_both_jaws(primary, primary_angle, 0)
            centre, half_gap = yield from self.align_both_jaws(collimator, angle, _CLEARANCE)
            _, primary_half_gap_after = yield from self.align_both_jaws(primary, primary_angle, 0)
            self.machine.retract(collimator.name, 3 * collimator.sigma, angle)
            halo_edge_sigma = (primary_half_gap_before + primary_half_gap_after) / 2 / primary.sigma
            rows.append((collimator.name, beam, centre, half_gap / halo_edge_sigma, angle))
        return rows

    def measure_angle(self, collimator: Collimator) -> _Procedure[float]:
        """Return the optimal angle. Each mrad of deviation from it adds `JAW_LENGTH / 2` mm to the half gap."""
        rotation_clearance = _TEST_ANGLE * JAW_LENGTH + _CLEARANCE
        _, negative_half_gap = yield from self.align_both_jaws(collimator, -_TEST_ANGLE, 0)
        _, positive_half_gap = yield from self.align_both_jaws(collimator, _TEST_ANGLE, rotation_clearance)
        return (negative_half_gap - positive_half_gap) / JAW_LENGTH

    def align_both_jaws(
        self, collimator: Collimator, angle: float, clearance: float
    ) -> _Procedure[tuple[float, float]]:
        """Retract by `clearance`, align both jaws at `angle`, and return the centre and the half gap."""
        self.machine.retract(collimator.name, clearance, angle)
        corner_offset = JAW_LENGTH / 2 * abs(angle) if abs(angle) == _TEST_ANGLE else 0
        left = yield from self.align_jaw(collimator, 1, corner_offset)
        right = yield from self.align_jaw(collimator, -1, corner_offset)
        return (left + right) / 2, (left - right) / 2

    def align_jaw(self, collimator: Collimator, side: int, corner_offset: float) -> _Procedure[float]:
        """Return the jaw's position at the halo. Its leading corner is `corner_offset` closer to the beam."""
        consecutive_spikes = 0
        for _ in range(_MAX_STOP_COUNT):
            move = Move(collimator.name, side, _choose_threshold(self.machine.recent_losses(collimator.name)))
            stop, is_cross_talk = yield move
            if is_cross_talk:
                continue
            position_sigma = (abs(stop.position - collimator.centre) - corner_offset) / collimator.sigma
            consecutive_spikes = consecutive_spikes + 1 if self.classify(stop.window, position_sigma) else 0
            if consecutive_spikes == _REQUIRED_CONSECUTIVE_SPIKES:
                self.machine.accept(move)
                return stop.position
        raise RunError(f"{collimator.name} stopped {_MAX_STOP_COUNT} times without a confirmed alignment spike.")


def _choose_threshold(losses: np.ndarray) -> float:
    """Return twice the baseline of `losses`, or the baseline plus six times the noise if that is higher."""
    baseline = float(np.median(losses))
    return baseline + max(baseline, 6 * float(np.diff(losses).std()) / np.sqrt(2))


def _is_cross_talk(stop: Stop, stops: Mapping[str, Stop]) -> bool:
    """Return whether a higher spike in `stops` coincides with that of `stop`, and so may have caused it."""
    return any(
        abs(other.time - stop.time) < _COINCIDENCE_SECONDS and _compute_height(other) > _compute_height(stop)
        for other in stops.values()
    )


def _compute_height(stop: Stop) -> float:
    return stop.window[SAMPLES_BEFORE_PEAK] - np.nanmedian(stop.window[:SAMPLES_BEFORE_PEAK])
