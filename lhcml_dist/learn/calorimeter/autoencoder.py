"""LSTM autoencoder for short windows of events. Weights and optimiser state are exchanged as NumPy arrays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from lhcml_dist.learn.calorimeter.sequences import tile_sequences
from lhcml_dist.memory_budget import scale_to_budget

type Arrays = Mapping[str, np.ndarray]

_OUTLIER_LIMIT = 4.0
"""Standardised values beyond this are masked, so that they affect neither training nor the rest of their window."""
_ACTIVATIONS_PER_BATCH = {"cpu": 1 << 18, "cuda": 1 << 26}
_VALIDATION_BATCH_SIZE = 512
_ADAM_STATE_KEYS = ("step", "exp_avg", "exp_avg_sq")


@contextmanager
def _disable_tf32() -> Iterator[None]:
    """By default cuDNN rounds an LSTM's inputs to 10 bits, which would make losses depend on the device."""
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
        yield


@contextmanager
def _use_single_thread() -> Iterator[None]:
    """Training amplifies rounding errors, which depend on the thread count. A small network gains little from more."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _mask_outliers(values: Tensor) -> Tensor:
    """Replace NaN and values beyond `_OUTLIER_LIMIT` with 0."""
    return torch.where(values.abs() <= _OUTLIER_LIMIT, values, 0)


@dataclass(frozen=True)
class NetworkShape:
    """Layer sizes of an `Autoencoder`."""

    channel_count: int
    window: int
    hidden_size: int
    latent_size: int


class Autoencoder(nn.Module):
    """LSTM encoder, linear bottleneck and LSTM decoder. The attribute names are the keys of saved weights."""

    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        self.shape = shape
        self.encoder = nn.LSTM(shape.channel_count, shape.hidden_size, batch_first=True)
        self.squeeze = nn.Linear(shape.hidden_size, shape.latent_size)
        self.decoder = nn.LSTM(shape.latent_size, shape.hidden_size, batch_first=True)
        self.output = nn.Linear(shape.hidden_size, shape.channel_count)

    def forward(self, windows: Tensor) -> Tensor:
        _, (final_hidden, _) = self.encoder(windows)
        latent = self.squeeze(final_hidden[0])
        decoded, _ = self.decoder(latent[:, None].expand(-1, windows.shape[1], -1))
        return self.output(decoded)

    @classmethod
    def from_seed(cls, shape: NetworkShape, seed: int, device: str = "cpu") -> "Autoencoder":
        """Initialise a network from `seed`, without changing torch's global random state."""
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            return cls(shape).to(device)

    def load_weights(self, weights: Arrays) -> "Autoencoder":
        self.load_state_dict({name: torch.tensor(weights[name]) for name in self.state_dict()})
        return self

    def copy_weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    @torch.inference_mode()
    @_disable_tf32()
    def reconstruct_values(self, values: np.ndarray, sequence_starts: np.ndarray) -> np.ndarray:
        """Reconstruct standardised `values`, of shape (event_count, channel_count), in non-overlapping windows."""
        event_indices, is_first_occurrence = tile_sequences(sequence_starts, len(values), self.shape.window)
        device, reconstruction = self.output.weight.device, np.empty_like(values)
        activation_count = scale_to_budget(_ACTIVATIONS_PER_BATCH[device.type])
        batch_size = max(1, activation_count // (self.shape.window * self.shape.hidden_size))
        for start in range(0, len(event_indices), batch_size):
            indices, mask = event_indices[start : start + batch_size], is_first_occurrence[start : start + batch_size]
            windows = _mask_outliers(torch.as_tensor(values[indices], device=device))
            reconstruction[indices[mask]] = self(windows).cpu().numpy()[mask]
        return reconstruction


class Trainer:
    """Trains an `Autoencoder` from checkpoint to checkpoint.

    Parameters
    ----------
    shape : NetworkShape
    seed : int
        Seed of the initial weights and of the batches.
    device : str
    values : ndarray of shape (event_count, channel_count)
        Standardised good events.
    training_starts, held_out_starts : ndarray
        Indices at which training windows and validation windows start.
    """

    def __init__(
        self,
        shape: NetworkShape,
        seed: int,
        device: str,
        values: np.ndarray,
        training_starts: np.ndarray,
        held_out_starts: np.ndarray,
    ) -> None:
        self._network = Autoencoder.from_seed(shape, seed, device)
        self._initial_weights = self._network.copy_weights()
        self._seed = seed
        self._values = torch.tensor(values, device=device)
        self._window_offsets = torch.arange(shape.window, device=device)
        self._training_starts = training_starts
        self._held_out_starts = torch.tensor(held_out_starts, device=device)

    @_disable_tf32()
    def train_epoch(
        self, checkpoint: Arrays | None, epoch_number: int, step_count: int, batch_size: int, learning_rate: float
    ) -> dict[str, np.ndarray]:
        """Train for one epoch.

        Parameters
        ----------
        checkpoint : mapping or None
            Result of the previous epoch, or None to start from the initial weights.
        epoch_number : int
            Selects the random batches.
        step_count, batch_size : int
        learning_rate : float

        Returns
        -------
        dict of ndarray
            The next checkpoint. `training` and `held_out` are the losses. `averaged:NAME` are the weights averaged
            over the second half of the epoch, which removes the noise of a high learning rate. `last:NAME` and
            `INDEX:KEY` are the final weights and Adam's state, from which training resumes.
        """
        optimiser = self._restore_checkpoint(checkpoint, learning_rate)
        rng = np.random.default_rng([self._seed, epoch_number])
        batches = rng.choice(self._training_starts, (step_count, batch_size))
        with _use_single_thread():
            training_loss, averaged_parameters = self._train_batches(optimiser, batches)
            result = {f"last:{name}": array for name, array in self._network.copy_weights().items()}
            self._network.load_state_dict(dict(zip(self._initial_weights, averaged_parameters, strict=True)))
            held_out_loss = self._compute_held_out_loss()
        result |= {f"averaged:{name}": array for name, array in self._network.copy_weights().items()}
        for index, state in optimiser.state_dict()["state"].items():
            result |= {f"{index}:{key}": state[key].cpu().numpy().copy() for key in _ADAM_STATE_KEYS}
        return result | {"training": np.array(training_loss), "held_out": np.array(held_out_loss)}

    def _restore_checkpoint(self, checkpoint: Arrays | None, learning_rate: float) -> torch.optim.Adam:
        """Load the last weights of `checkpoint` into the network, and return an optimiser in the saved state."""
        weights = self._initial_weights
        self._network.load_weights({name: checkpoint[f"last:{name}"] for name in weights} if checkpoint else weights)
        optimiser = torch.optim.Adam(self._network.parameters(), learning_rate, betas=(0.9, 0.99), fused=True)
        if checkpoint:
            state = {
                index: {key: torch.tensor(checkpoint[f"{index}:{key}"]) for key in _ADAM_STATE_KEYS}
                for index in range(len(weights))
            }
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
        return optimiser

    def _train_batches(self, optimiser: torch.optim.Adam, batches: np.ndarray) -> tuple[float, list[Tensor]]:
        """Return the mean loss, and the parameters averaged over the second half of `batches`."""
        parameters = [parameter.detach() for parameter in self._network.parameters()]
        averages = [parameter.clone() for parameter in parameters]
        first_averaged_step = len(batches) // 2
        total_loss = self._values.new_zeros((), dtype=torch.float64)
        for step, window_starts in enumerate(torch.as_tensor(batches, device=self._values.device)):
            loss = self._compute_loss(window_starts)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total_loss += loss.detach()
            if step >= first_averaged_step:
                torch._foreach_lerp_(averages, parameters, 1 / (1 + step - first_averaged_step))
        return total_loss.item() / len(batches), averages

    @torch.inference_mode()
    def _compute_held_out_loss(self) -> float:
        batches = self._held_out_starts.tensor_split(-(-len(self._held_out_starts) // _VALIDATION_BATCH_SIZE))
        losses = torch.stack([self._compute_loss(batch) for batch in batches]).tolist()
        return float(np.average(losses, weights=list(map(len, batches))))

    def _compute_loss(self, window_starts: Tensor) -> Tensor:
        """Return the mean squared error over the unmasked values."""
        windows = self._values[window_starts[:, None] + self._window_offsets]
        is_unmasked = windows.abs() <= _OUTLIER_LIMIT
        windows = _mask_outliers(windows)
        return ((self._network(windows) - windows).square() * is_unmasked).sum() / is_unmasked.sum().clamp(min=1)
