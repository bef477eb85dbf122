"""A simulated `Machine`: two beams whose halos have a sharp edge, which the jaws scrape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lhcml_dist.learn.traces.spikes import SAMPLE_RATE, SAMPLES_BEFORE_PEAK, WINDOW_SECONDS, cut_window
from lhcml_dist.studies.collimator.alignment import JAW_LENGTH, Classifier, Collimator, Move, Stop, align
from lhcml_dist.studies.collimator.simulated_losses import (
    add_monitor_noise,
    simulate_alignment_spike,
    simulate_spurious_spike,
)

_STEP_MM = 0.005
_STEPS_PER_SECOND = 16
_MEAN_SECONDS_BETWEEN_SPURIOUS_SPIKES = 40
_SETTLING_SECONDS = 7
_MAX_HALO_EDGE_SIGMA = 4.6
_DIFFUSION_SIGMA_PER_SECOND = 4e-4
_PEAK_SEARCH_RANGE = (SAMPLES_BEFORE_PEAK - SAMPLE_RATE // 2, SAMPLES_BEFORE_PEAK + SAMPLE_RATE // 2)


@dataclass
class _CollimatorState:
    """The ground truth and the jaw settings of one collimator."""

    beam: int
    centre: float
    sigma: float
    optimal_angle: float
    baseline_loss: float
    half_gaps: dict[int, float]
    """Each jaw's distance from `centre`, by side."""
    angle: float = 0.0


class SimulatedMachine:
    def __init__(self, collimators_per_beam: int, seed: int) -> None:
        rng = self._rng = np.random.default_rng([seed, 7])
        self.clock, self.aligned_jaw_count, self.false_alignment_count = 0.0, 0, 0
        self.states: dict[str, _CollimatorState] = {}
        self._halo_edges_sigma = dict.fromkeys((1, 2), _MAX_HALO_EDGE_SIGMA)
        collimators = []
        for beam in (1, 2):
            for index in range(collimators_per_beam):
                is_primary = index == 0
                name = f"{'TCP' if is_primary else 'TCSG'}.A{index + 1}L7.B{beam}"
                sigma, centre, optimal_angle = rng.uniform(0.3, 1), rng.normal(0, 0.5), rng.normal(0, 0.3)
                baseline_loss, half_gaps = 10 ** rng.uniform(-7, -6), dict.fromkeys((1, -1), 7 * sigma + 1.2)
                self.states[name] = _CollimatorState(beam, centre, sigma, optimal_angle, baseline_loss, half_gaps)
                expected_centre = centre + rng.normal(0, 0.5 * sigma)
                expected_sigma = sigma if is_primary else sigma * rng.lognormal(0, 0.08)
                collimators.append(Collimator(name, beam, expected_centre, expected_sigma))
        self.collimators: Sequence[Collimator] = collimators

    def recent_losses(self, name: str) -> np.ndarray:
        return add_monitor_noise(self._rng, np.full(3 * SAMPLE_RATE, self.states[name].baseline_loss))

    def retract(self, name: str, distance: float, angle: float) -> None:
        state = self.states[name]
        state.half_gaps = {side: half_gap + distance for side, half_gap in state.half_gaps.items()}
        state.angle = angle
        self.clock += distance / 2

    def accept(self, move: Move) -> None:
        self.aligned_jaw_count += 1
        if self._compute_distance_to_halo(move) > 10 * _STEP_MM:
            self.false_alignment_count += 1

    def approach(self, moves: Sequence[Move]) -> Mapping[str, Stop]:
        """Execute `moves`. The earliest spike causes cross-talk at the other collimators, and may stop their jaws."""
        events = sorted(((*self._simulate_isolated_move(move), move) for move in moves), key=lambda event: event[0])
        first_step_count, first_excess, first_move = events[0]
        stops = {}
        for step_count, excess, move in events:
            state, cross_talk = self.states[move.name], 10 ** self._rng.uniform(-2.5, -0.7) * first_excess
            if step_count > first_step_count and state.baseline_loss + cross_talk.max() > move.threshold:
                step_count, excess = first_step_count, cross_talk
            elif move is not first_move:
                delay_seconds = (step_count - first_step_count) / _STEPS_PER_SECOND
                excess = excess + np.interp(WINDOW_SECONDS + delay_seconds, WINDOW_SECONDS, cross_talk)
            state.half_gaps[move.side] -= step_count * _STEP_MM
            self._halo_edges_sigma[state.beam] += min(0, self._compute_distance_to_halo(move)) / state.sigma
            window = cut_window(add_monitor_noise(self._rng, state.baseline_loss + excess), *_PEAK_SEARCH_RANGE)
            position = state.centre + move.side * state.half_gaps[move.side]
            stops[move.name] = Stop(self.clock + step_count / _STEPS_PER_SECOND, position, window)
        end_time = max(stop.time for stop in stops.values()) + _SETTLING_SECONDS
        diffusion_sigma = _DIFFUSION_SIGMA_PER_SECOND * (end_time - self.clock)
        for move in moves:
            beam = self.states[move.name].beam
            self._halo_edges_sigma[beam] = min(_MAX_HALO_EDGE_SIGMA, self._halo_edges_sigma[beam] + diffusion_sigma)
        self.clock = end_time
        return stops

    def _compute_distance_to_halo(self, move: Move) -> float:
        """Return the distance in mm from the jaw's leading corner to the halo edge."""
        state = self.states[move.name]
        corner_offset = JAW_LENGTH / 2 * abs(state.angle - state.optimal_angle)
        return state.half_gaps[move.side] - corner_offset - self._halo_edges_sigma[state.beam] * state.sigma

    def _simulate_isolated_move(self, move: Move) -> tuple[int, np.ndarray]:
        """Return the number of steps until the losses exceed the threshold, and their excess over the baseline."""
        rng, baseline_loss = self._rng, self.states[move.name].baseline_loss
        steps_to_halo, step_count = max(1, int(self._compute_distance_to_halo(move) // _STEP_MM) + 1), 0
        while True:
            step_count += 1 + int(rng.exponential(_MEAN_SECONDS_BETWEEN_SPURIOUS_SPIKES * _STEPS_PER_SECOND))
            if step_count >= steps_to_halo:
                step_count, steps_to_halo = steps_to_halo, steps_to_halo + 1
                excess = baseline_loss * simulate_alignment_spike(rng)
            else:
                excess = baseline_loss * simulate_spurious_spike(rng)
            if baseline_loss + excess.max() > move.threshold:
                return step_count, excess


def simulate_alignment(collimators_per_beam: int, seed: int, classify: Classifier) -> dict[str, pd.DataFrame]:
    """Align one machine in sequence and in parallel. Return the tables `alignment` and `campaigns` of their errors."""
    tables, totals = [], []
    for mode in ("sequential", "parallel"):
        machine = SimulatedMachine(collimators_per_beam, seed)
        table = align(machine, classify, mode == "parallel").assign(mode=mode)
        states = [machine.states[name] for name in table["collimator"]]
        table["centre_error_um"] = 1000 * (table["centre"] - [state.centre for state in states])
        table["sigma_error"] = table["sigma"] / [state.sigma for state in states] - 1
        table["angle_error_urad"] = 1000 * (table["angle"] - [state.optimal_angle for state in states])
        rms_errors = np.sqrt(np.square(table[["centre_error_um", "sigma_error", "angle_error_urad"]]).mean())
        counts = {"jaws_aligned": machine.aligned_jaw_count, "false_alignments": machine.false_alignment_count}
        tables.append(table)
        totals.append({"mode": mode, "minutes": machine.clock / 60, **counts, **rms_errors})
    return {"alignment": pd.concat(tables, ignore_index=True), "campaigns": pd.DataFrame(totals)}
