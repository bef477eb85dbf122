"""Multilayer perceptrons. Several are trained in one batched computation, with the same result as separately."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy.special import softmax

from lhcml_dist.learn.tabular.constraints import COUNT, COUNT_LIST, NON_NEGATIVE, POSITIVE, ConstrainedEstimator
from lhcml_dist.learn.tabular.pipeline import Prediction
from lhcml_dist.memory_budget import scale_to_budget

if TYPE_CHECKING:
    from torch import Tensor

_MIN_STEP_COUNT = 150
_MAX_ACTIVATION_COUNT = {"cpu": 250_000, "cuda": 200_000_000}
"""The maximum of networks x batch size x layer width in one stack."""


@dataclass(frozen=True)
class DenseLayers:
    weights: list[np.ndarray]
    """One matrix for each layer. Its last row is the bias."""

    def predict_values(self, x: np.ndarray) -> np.ndarray:
        for weights in self.weights[:-1]:
            x = np.maximum(x @ weights[:-1] + weights[-1], 0)
        return x @ self.weights[-1][:-1] + self.weights[-1][-1]

    def predict_classes(self, x: np.ndarray) -> Prediction:
        return {"probabilities": softmax(self.predict_values(x), axis=1)}


class Network(ConstrainedEstimator):
    """ReLU layers trained by Adam with a cosine schedule. `class_count=0` is regression on a standardised target."""

    constraints: ClassVar = {
        "hidden": COUNT | COUNT_LIST,
        "layers": COUNT,
        "epochs": COUNT,
        "learning_rate": POSITIVE,
        "alpha": NON_NEGATIVE,
        "batch_size": COUNT,
    }
    predictor_: DenseLayers

    def __init__(
        self,
        hidden: int | Sequence[int] = 100,
        layers: int = 1,
        epochs: int = 50,
        learning_rate: float = 0.015,
        alpha: float = 1e-4,
        batch_size: int = 200,
        class_count: int = 2,
        random_state: int = 0,
        device: str = "cpu",
    ) -> None:
        self.hidden, self.layers, self.epochs, self.learning_rate = hidden, layers, epochs, learning_rate
        self.alpha, self.batch_size, self.class_count = alpha, batch_size, class_count
        self.random_state, self.device = random_state, device

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        fit_stacked([self], [x], [y])
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return self.predictor_.predict_classes(x)["probabilities"]

    def predict(self, x: np.ndarray) -> np.ndarray:
        outputs = self.predictor_.predict_values(x)
        return outputs.argmax(1) if self.class_count else outputs[:, 0]

    def get_layer_widths(self, feature_count: int) -> list[int]:
        hidden = self.hidden if isinstance(self.hidden, Sequence) else [self.hidden] * self.layers
        return [feature_count, *hidden, self.class_count or 1]


def fit_stacked(networks: Sequence[Network], xs: Sequence[np.ndarray], ys: Sequence[np.ndarray]) -> None:
    """Fit `networks[i]` to `xs[i]` and `ys[i]`. All must have equal hyperparameters, except for `random_state`."""
    template = networks[0]
    template.check_parameters()
    indices_by_shape: dict[tuple[int, int, int], list[int]] = {}
    for index, x in enumerate(xs):
        batch_size = min(template.batch_size, len(x))
        step_count = max(_MIN_STEP_COUNT, template.epochs * math.ceil(len(x) / batch_size))
        indices_by_shape.setdefault((x.shape[1], batch_size, step_count), []).append(index)
    for (feature_count, batch_size, step_count), indices in indices_by_shape.items():
        activation_count = batch_size * max(template.get_layer_widths(feature_count))
        stack_size = max(1, scale_to_budget(_MAX_ACTIVATION_COUNT[template.device]) // activation_count)
        for stack in batched(indices, stack_size):
            _train_stack(
                [networks[index] for index in stack],
                [xs[index] for index in stack],
                [ys[index] for index in stack],
                batch_size,
                step_count,
            )


def _generate_batches(row_counts: list[int], rngs: list[np.random.Generator], batch_size: int) -> Iterator[np.ndarray]:
    """Yield one batch for every network, as indices into the concatenated training sets.

    An epoch's last batch is padded with rows of its first.
    """
    offsets = np.cumsum([0, *row_counts[:-1]])
    epoch_size = math.ceil(row_counts[0] / batch_size) * batch_size
    while True:
        permutations = [rng.permutation(row_count) for rng, row_count in zip(rngs, row_counts, strict=True)]
        epoch_rows = offsets[:, None] + np.stack([np.resize(rows, epoch_size) for rows in permutations])
        for start in range(0, epoch_size, batch_size):
            yield epoch_rows[:, start : start + batch_size].ravel()


def _train_stack(
    networks: list[Network], xs: list[np.ndarray], ys: list[np.ndarray], batch_size: int, step_count: int
) -> None:
    """Train with explicit backpropagation. All weights are views of one vector, which Adam updates at once."""
    import torch

    template, stack_size = networks[0], len(networks)
    widths = template.get_layer_widths(xs[0].shape[1])
    shapes = [(stack_size, fan_in + 1, fan_out) for fan_in, fan_out in pairwise(widths)]
    rngs = [np.random.default_rng(network.random_state) for network in networks]

    def make_tensor(array: Any) -> "Tensor":
        return torch.tensor(np.asarray(array, np.float32), device=template.device)

    def split_layers(vector: "Tensor") -> list["Tensor"]:
        chunks = vector.split([math.prod(shape) for shape in shapes])
        return [chunk.view(shape) for chunk, shape in zip(chunks, shapes, strict=True)]

    glorot_weights = [
        [rng.uniform(-1, 1, shape[1:]) * math.sqrt(6 / sum(shape[1:])) for rng in rngs] for shape in shapes
    ]
    parameters = torch.cat([make_tensor(layer).flatten() for layer in glorot_weights])
    gradient, first_moment, second_moment = (torch.zeros_like(parameters) for _ in range(3))
    weights, weight_gradients = split_layers(parameters), split_layers(gradient)
    x = make_tensor(np.vstack(xs))
    target = make_tensor(
        np.vstack([np.eye(template.class_count)[y] if template.class_count else y[:, None] for y in ys])
    )
    batches = _generate_batches([len(y) for y in ys], rngs, batch_size)
    outputs = [parameters.new_empty(stack_size, batch_size, width) for width in widths[1:]]
    error_buffers = [torch.empty_like(output) for output in outputs[:-1]]
    for step in range(step_count):
        rows = torch.as_tensor(next(batches), device=template.device)
        inputs = [x.index_select(0, rows).view(stack_size, batch_size, -1), *outputs[:-1]]
        for layer_input, weight, output in zip(inputs, weights, outputs, strict=True):
            torch.baddbmm(weight[:, -1:], layer_input, weight[:, :-1], out=output)
            if output is not outputs[-1]:
                output.relu_()

        predicted = outputs[-1].mT.softmax(1).mT if template.class_count else outputs[-1]
        error = (predicted - target.index_select(0, rows).view(predicted.shape)).contiguous()
        for layer in reversed(range(len(shapes))):
            weight_gradients[layer][:, :-1] = (error.mT @ inputs[layer]).mT
            weight_gradients[layer][:, -1] = error.sum(1)
            if layer:
                error = torch.bmm(error, weights[layer][:, :-1].mT, out=error_buffers[layer - 1])
                error.mul_(inputs[layer].sign_())

        gradient.add_(parameters, alpha=template.alpha)
        first_moment.lerp_(gradient, 0.1)
        second_moment.lerp_(gradient.square_().add_(1e-20), 0.001)
        learning_rate = template.learning_rate * (1 + math.cos(math.pi * step / step_count)) / 2
        learning_rate *= math.sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1))
        parameters.addcdiv_(first_moment, second_moment.sqrt().add_(1e-6), value=-learning_rate)
        if step % 64 == 0:  # weights of dead units decay towards denormal numbers, which are very slow
            for vector in (parameters, first_moment):
                vector.masked_fill_(vector.abs() < 1e-12, 0)
    for index, network in enumerate(networks):
        network.predictor_ = DenseLayers([weight[index].cpu().numpy().copy() for weight in weights])
