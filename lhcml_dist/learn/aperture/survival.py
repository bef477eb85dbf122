"""Aperture from the turns that particles survived, on a polar grid."""

import numpy as np

_SIMPSON_END_WEIGHTS, _MIN_SIMPSON_ANGLES = np.array([55, -4, 33]) / 24, 7


def find_last_stable_amplitudes(
    angle: np.ndarray, amplitude: np.ndarray, survived_turns: np.ndarray, turns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reduce a scan with one row for each particle, which was lost after `survived_turns`.

    Returns
    -------
    angles : numpy.ndarray
        The distinct angles, sorted.
    stable : numpy.ndarray
        The last amplitude before the first loss, by angle and item of `turns`.
    max_amplitudes : numpy.ndarray
        The largest amplitude that was scanned at each angle.
    """
    order = np.lexsort((amplitude, angle))
    angles, starts = np.unique(angle[order], return_index=True)
    stable, max_amplitudes = [], []
    for rows in np.split(order, starts[1:]):
        min_survived = np.minimum.accumulate(survived_turns[rows])
        stable.append(np.append(0, amplitude[rows])[np.searchsorted(-min_survived, -turns, side="right")])
        max_amplitudes.append(amplitude[rows[-1]])
    return angles, np.array(stable), np.array(max_amplitudes)


def average_over_angles(angles: np.ndarray, stable: np.ndarray, weighted: bool, simpson: bool) -> np.ndarray:
    """Integrate `stable`, by angle and number of turns, over a quadrant with SixDeskDB's open quadrature rules.

    On SixDesk's grid, 90 k / (count + 1) degrees, a missing angle is interpolated. Simpson's rule needs that grid and 7
    angles; otherwise the trapezoid rule applies. Angles of other quadrants are reflected into the first.
    """
    angles, indices = np.unique(np.abs((angles + 90) % 180 - 90).round(6), return_inverse=True)
    stable = np.array([stable[indices == index].mean(0) for index in range(len(angles))])
    interval_count = round(90 / max(np.diff(angles, prepend=0).min(), 0.1))
    grid = np.arange(1, interval_count) * 90 / interval_count
    is_on_grid = np.isclose(grid[:, None], angles, atol=0.01).any(0).all() and len(grid) <= 2 * len(angles)
    if is_on_grid:
        stable, angles = np.array([np.interp(grid, angles, row) for row in np.eye(len(angles))]).T @ stable, grid
    widths = np.diff([0, *(angles[1:] + angles[:-1]) / 2, 90])
    if simpson and is_on_grid and len(angles) >= _MIN_SIMPSON_ANGLES:
        widths[:3] = widths[:-4:-1] = _SIMPSON_END_WEIGHTS * 90 / interval_count
    if weighted:
        return ((np.radians(widths) * np.sin(2 * np.radians(angles))) @ stable**4).clip(0) ** 0.25
    return widths @ stable / 90
