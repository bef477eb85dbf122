import numpy as np
import pytest

from lhcml_dist.learn.calorimeter.autoencoder import Autoencoder, NetworkShape, Trainer


@pytest.mark.gpu
def test_gpu_training_and_reconstruction_match_cpu(rng):
    values, shape = (
        np.sin(np.arange(3000)[:, None] / rng.uniform(3, 9, 5)).astype(np.float32),
        NetworkShape(5, 16, 32, 4),
    )
    checkpoints = {}
    for device in ("cpu", "cuda"):
        trainer = Trainer(shape, 0, device, values, np.arange(2000), np.arange(2000, 2900))
        checkpoints[device] = trainer.train_epoch(trainer.train_epoch(None, 1, 12, 32, 0.01), 2, 12, 32, 0.005)
    for name, expected in checkpoints["cpu"].items():
        np.testing.assert_allclose(checkpoints["cuda"][name], expected, atol=2e-3, err_msg=name)
    weights = {name.removeprefix("averaged:"): array for name, array in checkpoints["cpu"].items()}
    on_cpu, on_gpu = (
        Autoencoder.from_seed(shape, 0, device).load_weights(weights).reconstruct_values(values, np.array([0]))
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-5)
