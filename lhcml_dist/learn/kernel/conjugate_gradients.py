"""Batched preconditioned conjugate gradients."""

from collections.abc import Callable

import torch
from torch import Tensor


def solve_systems(operator: Callable[[Tensor], Tensor], target: Tensor, diagonal: Tensor, tolerance: float) -> Tensor:
    """Solve the positive-definite system `operator(x) = target` in each row, with `diagonal` as the preconditioner.

    A row is frozen once its residual has shrunk by `tolerance`, so its solution is independent of the other rows.
    """
    solution = torch.zeros_like(target)
    residual = target.clone()
    direction = residual / diagonal
    squared_norm = (residual * direction).sum(1, keepdim=True)
    threshold = (squared_norm * tolerance**2).clamp_(min=1e-24)
    for _ in range(20 * target.shape[1] + 200):
        is_active = squared_norm > threshold
        if not is_active.any():
            return solution
        product = operator(direction)
        step = torch.where(is_active, squared_norm / (direction * product).sum(1, keepdim=True), 0.0)
        solution.addcmul_(step, direction)
        residual.addcmul_(step, product, value=-1)
        preconditioned = residual / diagonal
        previous_norm, squared_norm = squared_norm, (residual * preconditioned).sum(1, keepdim=True)
        direction = preconditioned.addcmul_(torch.where(is_active, squared_norm / previous_norm, 0.0), direction)
    raise ArithmeticError("conjugate gradients did not converge; the penalty is too small for these events")
