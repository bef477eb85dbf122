"""Linear optics of a ring with gradient errors, exact in the size of the errors.

In the design's Floquet coordinates the ring is a rotation, and motion is p exp(i phi) + q exp(-i phi). A magnet's
error is a 2 x 2 transfer matrix on (p, q), which depends only on means of the design optics over its length.
Functions with a parameter `xp` take NumPy arrays or torch tensors, and `xp` is their module.
"""

from dataclasses import dataclass, fields
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(4)
_FOCUSING_SIGN = np.array([1.0, -1.0])[:, None]
"""A positive error focuses in x, and defocuses in y."""


@dataclass(frozen=True)
class Lattice:
    """The design optics. In two-dimensional arrays, the first axis is the plane."""

    beta: Any
    """Mean of beta over each magnet."""
    beta_driving_term: Any
    """Mean of beta exp(2 i phi) over each magnet."""
    dispersion_driving_term: Any
    """Mean of D sqrt(beta) exp(i phi) over each magnet, in x."""
    phase: Any
    """Phase at each monitor, in radians."""
    dispersion: Any
    """D / sqrt(beta) at each monitor."""
    upstream_counts: Any
    """Number of magnets upstream of each monitor."""
    tune: Any

    def to_tensors(self, torch: ModuleType, device: str) -> "Lattice":
        """Return a single-precision copy on `device`. Phases and tunes are wrapped, to preserve precision."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays |= {"phase": self.phase % (2 * np.pi), "tune": self.tune % 1}
        dtypes = {"f": torch.float32, "c": torch.complex64, "i": torch.int64}
        return Lattice(
            **{
                name: torch.tensor(array, dtype=dtypes[array.dtype.kind], device=device)
                for name, array in arrays.items()
            }
        )


class OpticsChange(NamedTuple):
    """Deviation from the design. Unstable samples are NaN."""

    phase: Any
    """Change of the phase from the start of the ring, in units of 2 pi: (sample, plane, monitor)."""
    beating: Any
    """Relative change of beta: (sample, plane, monitor)."""
    dispersion: Any
    """Change of D / sqrt(beta) in x: (sample, monitor)."""
    tune: Any
    """Tune shift: (sample, plane)."""


def average_over_magnets(
    beta: np.ndarray, alpha: np.ndarray, phase: np.ndarray, dispersion: np.ndarray, k1l: np.ndarray, length: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first three fields of `Lattice`, by propagating the optics backwards from each magnet's exit.

    The rows of `dispersion` are D and its slope.
    """
    distance = (length * (1 + _QUADRATURE_NODES[:, None]) / 2)[:, None]
    wavenumber = np.sqrt(_FOCUSING_SIGN * k1l / np.maximum(length, 1e-9) + 0j)
    cosine, sine = np.cos(wavenumber * distance).real, (distance * np.sinc(wavenumber * distance / np.pi)).real
    wave = np.exp(1j * phase) * (np.sqrt(beta) * cosine - (1j - alpha) / np.sqrt(beta) * sine)
    local_dispersion = dispersion[0] * cosine[:, 0] - dispersion[1] * sine[:, 0]
    integrands = (np.abs(wave) ** 2, wave**2, local_dispersion * wave[:, 0])
    means = [np.tensordot(_QUADRATURE_WEIGHTS / 2, integrand, 1) for integrand in integrands]
    return means[0], means[1], means[2]


def infer_lengths(s: np.ndarray, beta: np.ndarray, alpha: np.ndarray, phase: np.ndarray, k1l: np.ndarray) -> np.ndarray:
    """Infer each quadrupole's length from the transfer matrix since the previous row, or return 0 for that row.

    Pass the optics in y, which bends do not affect.
    """
    advance, distance = np.diff(phase, prepend=phase[0]), np.diff(s, prepend=s[0])
    m11 = np.sqrt(beta / np.roll(beta, 1)) * (np.cos(advance) + np.roll(alpha, 1) * np.sin(advance))
    with np.errstate(all="ignore"):  # m11 = cosh(sqrt(K1L L)), whatever drift precedes the magnet
        length = (np.arccosh(m11 + 0j) ** 2).real / k1l
    return np.where((np.abs(k1l) > 1e-5) & (length > 0) & (length < 1.01 * distance), length, 0)


def _solve_periodic_motion(lattice: Lattice, errors: Any, xp: ModuleType) -> tuple[Any, Any, Any]:
    """Return p and q before each magnet and after the last, as (position, plane, sample), and exp(2 pi i Q)."""
    kick = 0.5j * xp.stack([errors.T, -errors.T], 1)
    m11, m21 = 1 + kick * lattice.beta.T[..., None], -kick * lattice.beta_driving_term.T[..., None]
    a, b = xp.ones_like(m11[0]), xp.zeros_like(m11[0])
    first_columns = [(a, b)]  # of the cumulative transfer matrices
    for a_to_a, b_to_b, a_to_b, b_to_a in zip(m11, xp.conj(m11), m21, xp.conj(m21), strict=True):
        a, b = a_to_a * a + b_to_a * b, a_to_b * a + b_to_b * b
        first_columns.append((a, b))
    a, b = (xp.stack(elements) for elements in zip(*first_columns, strict=True))
    rotation = xp.exp(2j * np.pi * lattice.tune)[:, None]
    one_turn = rotation * a[-1] / xp.sqrt(abs(a[-1]) ** 2 - abs(b[-1]) ** 2)
    eigenvalue = one_turn.real + 1j * xp.sign(one_turn.imag) * xp.sqrt(1 - one_turn.real**2)
    ratio = xp.conj(rotation) * b[-1] / (eigenvalue - xp.conj(one_turn))
    p = 1 / xp.sqrt(1 - abs(ratio) ** 2)
    return a * p + xp.conj(b) * (p * ratio), b * p + xp.conj(a) * (p * ratio), eigenvalue


def _compute_prefix_sums(terms: Any, xp: ModuleType) -> Any:
    """Cumulative sum over the first axis, with a leading zero."""
    return xp.concatenate([xp.zeros_like(terms[:1]), xp.cumsum(terms, 0)])


@np.errstate(invalid="ignore")
def compute_optics_change(lattice: Lattice, errors: Any, xp: ModuleType = np) -> OpticsChange:
    """Return the optics of rings whose K1L differs from `lattice` by `errors`, which has shape (sample, magnet)."""
    p, q, eigenvalue = _solve_periodic_motion(lattice, errors, xp)
    upstream_counts, design_phasor = lattice.upstream_counts, xp.exp(1j * lattice.phase.T)[..., None]
    wave = p[upstream_counts] + q[upstream_counts] * xp.conj(design_phasor) ** 2
    beta_ratio = wave.real**2 + wave.imag**2

    # Each error kicks the design's dispersion, and the perturbed ring propagates that kick.
    driving_term = lattice.dispersion_driving_term[:, None]
    kicks = errors.T * ((p[1:, 0] + p[:-1, 0]) * driving_term + (q[1:, 0] + q[:-1, 0]) * xp.conj(driving_term)) / 2
    kick_sums = _compute_prefix_sums(kicks, xp)
    upstream, monitor_wave = kick_sums[upstream_counts], wave[:, 0] * design_phasor[:, 0]
    resonance = 1j / (eigenvalue[0] - 1)  # exp(-i pi Q) / (2 sin(pi Q))
    shift = -((monitor_wave * xp.conj(upstream) + xp.conj(monitor_wave) * (kick_sums[-1] - upstream)) * resonance).real
    dispersion = (lattice.dispersion[:, None] + shift) / xp.sqrt(beta_ratio[:, 0]) - lattice.dispersion[:, None]

    # |p| > |q|, so the angle of p can be unwrapped, and that of the wave stays within pi/2 of it.
    p_angle = _compute_prefix_sums(xp.angle(p[1:] * xp.conj(p[:-1])), xp)
    phase = p_angle[upstream_counts] + xp.angle(wave * xp.conj(p[upstream_counts]))
    return OpticsChange(
        phase=xp.swapaxes(phase, 0, 2) / (2 * np.pi),
        beating=xp.swapaxes(beta_ratio, 0, 2) - 1,
        dispersion=dispersion.T,
        tune=p_angle[-1].T / (2 * np.pi),
    )


def compute_response(lattice: Lattice, errors: np.ndarray) -> OpticsChange:
    """Return the Jacobian of `compute_optics_change` at `errors`, with a magnet axis instead of the sample axis.

    The derivative of the dispersion neglects how `errors` changes the dispersion inside the magnets.
    """
    p, q, eigenvalue = (array[..., 0].T for array in _solve_periodic_motion(lattice, errors[None], np))
    design_phasor = np.exp(1j * lattice.phase)
    wave = p[:, lattice.upstream_counts] * design_phasor + q[:, lattice.upstream_counts] / design_phasor
    phasor, is_upstream = wave / np.abs(wave), np.arange(len(errors))[:, None] < lattice.upstream_counts
    p, q = (p[:, 1:] + p[:, :-1]) / 2, (q[:, 1:] + q[:, :-1]) / 2
    design_term = lattice.beta_driving_term
    beta = _FOCUSING_SIGN * (lattice.beta * (abs(p) ** 2 + abs(q) ** 2) + 2 * (p * q.conj() * design_term).real)
    beta_term = _FOCUSING_SIGN * (p**2 * design_term + 2 * p * q * lattice.beta + q**2 * design_term.conj())
    product = beta_term.conj()[:, :, None] * phasor[:, None] ** 2
    beat = np.where(is_upstream, product, product.conj()) / (eigenvalue * eigenvalue.imag)[:, None, None]
    phase = np.where(is_upstream, beat.imag + 2 * beta[..., None], -beat.imag) / (8 * np.pi)
    dispersion_term = p[0] * lattice.dispersion_driving_term + q[0] * lattice.dispersion_driving_term.conj()
    product = dispersion_term.conj()[:, None] * phasor[0]
    dispersion = -(np.where(is_upstream, product, product.conj()) * 1j / (eigenvalue[0] - 1)).real
    dispersion += beat.real[0] / 4 * lattice.dispersion / np.abs(wave[0])
    return OpticsChange(
        phase=phase.swapaxes(0, 1),
        beating=-beat.real.swapaxes(0, 1) / 2 * np.abs(wave) ** 2,
        dispersion=dispersion,
        tune=beta.T / (4 * np.pi),
    )
