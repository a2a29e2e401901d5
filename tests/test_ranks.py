import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

import bestrank
from bestrank import kernels, ranks
from bestrank.ranks import rank_grid, scan_best, search_best

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def brute_force(states, weight, probes, bias=None, shift=0.0):
    """Float64 ranks, with each threshold moved by `shift` standard deviations."""
    scores = states.double().numpy() @ weight.double().numpy().T + (
        0 if bias is None else bias.double().numpy()
    )
    columns = []
    for ids in probes:
        threshold = scores[:, ids].max(1, keepdims=True) + shift * scores.std(1, keepdims=True)
        columns.append(1 + (np.delete(scores, ids, axis=1) > threshold).sum(1))
    return np.stack(columns, 1)


def assert_exact(found, *inputs, groups=None):
    low, high = (brute_force(*inputs, shift=shift) for shift in (1e-4, -1e-4))
    if groups is not None:
        low, high = (
            np.stack([r[groups.numpy() == g].min(0) for g in groups.unique().tolist()]) for r in (low, high)
        )
    assert ((low <= found.cpu().numpy()) & (found.cpu().numpy() <= high)).all()


def gaussian(cells=2500, vocab=5000, d=48, words=6):
    torch.manual_seed(0)
    probes = [torch.randint(vocab, (1 + word % 3,)).tolist() for word in range(words)]
    return torch.randn(cells, d), torch.randn(vocab, d), probes, torch.randn(vocab)


@given(
    st.integers(0, 2**30),
    st.integers(1, 150),
    st.integers(1, 300),
    st.sampled_from([1, 3, 45]),
    st.integers(1, 5),
    st.integers(1, 3),
)
def test_whole_numbers_full_of_ties_give_the_brute_force_ranks(seed, cells, vocab, words, n_groups, spread):
    torch.manual_seed(seed)
    states, weight, bias = (
        torch.randint(-spread, spread + 1, s).float() for s in ((cells, 4), (vocab, 4), (vocab,))
    )
    probes = [torch.randint(vocab, (1 + word % 3,)).tolist() for word in range(words)]
    groups = (torch.arange(cells) % n_groups)[torch.randperm(cells)]
    expected = brute_force(states, weight, probes, bias)
    minima = np.stack([expected[groups.numpy() == group].min(0) for group in groups.unique().tolist()])
    wanted = torch.rand(minima.shape) < 0.6
    with pytest.MonkeyPatch.context() as patch:  # many tiles and blocks, and pruning at any size
        patch.setattr(ranks, "_tile_shape", lambda *_: (16, 32, 64))
        patch.setattr(ranks, "PRUNE_FROM", 1)
        patch.setattr(ranks, "SAMPLE", 8)
        assert (rank_grid(states, weight, probes, bias).numpy() == expected).all()
        assert (search_best(states, weight, probes, groups, bias).numpy() == minima).all()
        assert (
            search_best(states, weight, probes, groups, bias, wanted=wanted).numpy()
            == minima * wanted.numpy()
        ).all()
        every = brute_force(states, weight, [[token] for token in range(vocab)], bias)
        for group, found in enumerate(scan_best(states, weight, groups, bias).numpy()):
            assert (found == every[groups.numpy() == group].min(0)).all()


@pytest.mark.parametrize("device", DEVICES)
def test_every_score_is_ranked_as_scipy_ranks_it(device):
    torch.manual_seed(0)
    awkward = torch.tensor([0.0, -0.0, 1e-45, -1e-45, 3e38, -3e38, 1, 1 + 2**-23, -1, -1 - 2**-23])
    scores = torch.stack([awkward[torch.randint(10, (900,))], torch.randn(900), torch.ones(900)])
    expected = rankdata(-scores.double().numpy(), "min", axis=1)
    assert (kernels.rank_all(scores.to(device)).cpu().numpy() == expected).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("words", [6, 300])
def test_real_numbers_are_exact_even_with_a_large_shared_offset(device, words):
    states, weight, probes, bias = gaussian(cells=2500 if words < 10 else 100, words=words)
    states, weight = states + 3, weight + 300  # scores near 40,000 that differ by about 20
    inputs, groups = (states.to(device), weight.to(device), probes), torch.arange(len(states)) % 4
    assert_exact(rank_grid(*inputs, bias.to(device)), states, weight, probes, bias)
    assert_exact(search_best(*inputs, groups, bias.to(device)), states, weight, probes, bias, groups=groups)
    scanned = scan_best(*inputs[:2], groups, bias.to(device))
    by_word = torch.stack([scanned[:, ids].amin(1) for ids in probes], 1)
    assert_exact(by_word, states, weight, probes, bias, groups=groups)


@pytest.mark.parametrize("device", DEVICES)
def test_a_callers_reduced_precision_changes_nothing_and_is_restored(device):
    states, weight, probes, _ = gaussian(cells=200, d=256)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            assert_exact(
                rank_grid(states.to(device), weight.to(device), probes), states, weight, probes, None
            )
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_without_onednn_the_ranks_are_exact_too(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert_exact(rank_grid(*gaussian(cells=50)), *gaussian(cells=50))


def test_pruning_skips_most_of_the_product(monkeypatch):
    states, weight, probes, _ = gaussian(vocab=20_000, words=2)
    work = []
    monkeypatch.setattr(
        ranks, "product", lambda x, w, b=None: work.append(len(x) * len(w)) or kernels.product(x, w, b)
    )
    search_best(states, weight, probes, torch.arange(len(states)) % 4)
    assert sum(work) < 0.25 * len(states) * len(weight)


def test_a_duplicate_row_ties():
    states, weight, _, _ = gaussian(cells=300)
    weight[4001] = weight[17]
    grid = rank_grid(states, weight, [[17]])
    assert (
        grid == rank_grid(states, torch.cat([weight[:4001], weight[4002:]]), [[17]])
    ).float().mean() > 0.98


def test_bfloat16_inputs_are_scored_in_float32():
    states, weight = torch.ones(1, 2).bfloat16(), torch.tensor([[16, 0.02], [16, 0.01], [0, 0]]).bfloat16()
    assert rank_grid(states, weight, [[0], [1]]).tolist() == [[1, 2]]


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("which", [0, 1, 3])
def test_a_non_finite_number_is_an_error_and_not_rank_1(bad, which):
    inputs = gaussian()
    inputs[which].view(-1)[-2] = bad
    states, weight, probes, bias = inputs
    with pytest.raises(ValueError, match="NaN or infinity"):
        rank_grid(*inputs)
    with pytest.raises(ValueError, match="NaN or infinity"):
        search_best(states, weight, probes, torch.zeros(len(states), dtype=torch.long), bias)
    with pytest.raises(ValueError, match="NaN or infinity"):
        scan_best(states, weight, torch.zeros(len(states), dtype=torch.long), bias)


@pytest.mark.parametrize("probes", [[], [[]], [[-1]], [[5000]]])
def test_bad_probes_are_refused(probes):
    with pytest.raises(ValueError, match="token ids from 0 to 4999"):
        rank_grid(*gaussian(cells=2)[:2], probes)


def test_a_group_without_cells_is_refused():
    with pytest.raises(ValueError, match="without gaps"):
        search_best(*gaussian(cells=2)[:3], torch.tensor([0, 2]))


def test_best_rank():
    assert bestrank.best_rank([[[9, 4], [7]], [[12, 5]]]) == 4
    assert bestrank.best_rank(np.arange(3, 27).reshape(2, 3, 4)) == 3
    for bad in ([], [[[0]]], [[[np.nan, 2]]]):
        with pytest.raises(ValueError, match="whole numbers from 1"):
            bestrank.best_rank(bad)


def test_ranks_need_only_torch_and_numpy():
    code = (
        "import sys, bestrank.ranks; print({'pandas', 'scipy', 'pydantic', "
        "'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
