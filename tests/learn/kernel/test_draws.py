import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lhcml_dist.learn.kernel import draws
from lhcml_dist.learn.kernel.draws import draw_toys, hash_counters, permute_prefix


def draw_rows(toy_indices, pool, size, poisson=False, weights=None, device="cpu", seed=0):
    weights = None if weights is None else torch.tensor(weights, device=device)
    return draw_toys(seed, toy_indices, pool, size, poisson=poisson, weights=weights, device=device).to_arrays()


def test_the_hash_is_splitmix64():
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # seed 1234567
    assert hash_counters(torch.tensor(1234567), torch.arange(3)).tolist() == [value >> 1 for value in expected]


@given(st.integers(1, 3000), st.integers(0, 2**62))
def test_a_prefix_is_the_start_of_a_permutation(size, key):
    permutation = permute_prefix(torch.tensor([key]), size, size)[0].tolist()
    assert sorted(permutation) == list(range(size))
    assert permute_prefix(torch.tensor([key]), size, 1 + size // 3)[0].tolist() == permutation[: 1 + size // 3]


@pytest.mark.parametrize(("pool_size", "size"), [(37, 5), (1024, 100), (5000, 400)])
def test_rows_are_uniform_and_overlaps_are_hypergeometric(pool_size, size):
    samples = np.array(draw_rows(range(6000), range(7, 7 + pool_size), size)) - 7
    counts = np.bincount(samples.ravel(), minlength=pool_size)
    assert 0.001 < stats.chi2.sf(stats.chisquare(counts)[0] / (1 - size / pool_size), pool_size - 1) < 0.999
    side = int(pool_size**0.5) + 1  # the Feistel network's two halves
    for subset in (np.arange(pool_size // 3), np.arange(0, pool_size, side)):
        overlaps, distribution = np.isin(samples, subset).sum(1), stats.hypergeom(pool_size, len(subset), size)
        assert overlaps.mean() == pytest.approx(distribution.mean(), abs=4 * distribution.std() / 6000**0.5)
        assert overlaps.var() == pytest.approx(distribution.var(), rel=0.08)


@pytest.mark.parametrize("mean", [0.7, 300])
def test_sizes_are_poisson(mean):
    sizes = np.array(list(map(len, draw_rows(range(5000), range(1000), mean, poisson=True))))
    assert sizes.mean() == pytest.approx(mean, abs=4 * (mean / 5000) ** 0.5)
    assert sizes.var() == pytest.approx(mean, rel=0.1)


def test_probabilities_are_proportional_to_the_weights(rng):
    weights = rng.uniform(0.1, 1, 300)
    counts = np.bincount(np.concatenate(draw_rows(range(4000), range(300), 12, weights=weights)))
    assert stats.chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 0.001


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_toy_depends_only_on_its_seed_and_index(rng, device, weighted):
    options = {"poisson": True, "weights": rng.uniform(0.1, 1, 2000) if weighted else None}
    block = draw_rows(range(300), range(2000), 40, device=device, **options)
    for toy in (0, 123, 299):
        assert block[toy].tolist() == draw_rows(range(toy, toy + 1), range(2000), 40, **options)[0].tolist()
    assert block[0].tolist() != draw_rows(range(1), range(2000), 40, seed=1, **options)[0].tolist()


@pytest.mark.parametrize("weights", [None, torch.ones(2000, device="meta")])
def test_draws_never_copy_from_the_device_to_the_host(monkeypatch, weights):
    monkeypatch.setitem(draws._WORKING_SET, "meta", 1 << 20)
    samples = draw_toys(0, range(50), range(2000), 40, poisson=False, weights=weights, device="meta")
    assert (samples.indices.shape, samples.get_mask().device.type) == ((50, 40), "meta")
