from typing import get_args

import numpy as np
import pytest
import torch
from scipy import stats
from tiny import lens_payload
from torch.linalg import svdvals
from torch.testing import assert_close

from bestrank import Lens
from bestrank.lens.draws import haar
from bestrank.options import Construction

J = lens_payload(width=24, layers=[0, 1])["J"]
EYE = torch.eye(24)


def drawn(construction, layer=0, seed=0, draw=0):
    return Lens(J).draws(9, construction, seed)[draw].matrix(layer)


def close(a, b):
    return torch.allclose(a, b, atol=1e-4)


@pytest.mark.parametrize("construction", ["rotated", "permuted"])
def test_one_orthogonal_matrix_multiplies_every_layer_from_the_left(construction):
    q, other = (drawn(construction, layer) @ J[layer].inverse() for layer in J)
    assert close(q, other) and close(q @ q.T, EYE) and not close(q, EYE)
    assert close(q.abs().amax(1), torch.ones(24)) == (construction == "permuted")
    assert q.min() < -0.3


def test_gaussian_keeps_the_frobenius_norm():
    for layer in J:
        assert_close(drawn("gaussian", layer).norm(), J[layer].norm())
    assert stats.normaltest(drawn("gaussian").flatten()).pvalue > 0.001


def test_spectrum_keeps_the_singular_values_and_neither_basis():
    m = drawn("spectrum", 1)
    assert close(svdvals(m), svdvals(J[1]))
    assert not close(m.T @ m, J[1].T @ J[1]) and not close(m @ m.T, J[1] @ J[1].T)


def test_signs_keeps_each_entrys_size():
    flips = drawn("signs") / J[0]
    assert close(flips.abs(), torch.ones(24, 24)) and abs(flips.mean()) < 0.15
    assert torch.linalg.matrix_rank(flips) > 1


@pytest.mark.parametrize("construction", get_args(Construction))
def test_a_draw_depends_on_its_seed_and_number_alone(construction):
    first = drawn(construction, 1, draw=7)
    torch.manual_seed(5)
    assert not close(first, drawn(construction, 1, draw=8)) and not close(
        first, drawn(construction, 1, seed=1, draw=7)
    )
    assert torch.equal(first, Lens({1: J[1]}).draws(8, construction)[7].transport(EYE, 1).T)


def test_haar_has_the_law_of_scipys_orthogonal_group():
    rng = np.random.default_rng(0)
    ours = np.stack([haar(4, rng, torch.device("cpu")).numpy() for _ in range(3000)])
    theirs = stats.ortho_group.rvs(4, 3000, random_state=rng)
    for statistic in (
        lambda q: q[:, 0, 0],
        lambda q: q[:, 3, 3],
        lambda q: q[:, 1, 2],
        lambda q: np.einsum("nii->n", q),
    ):
        assert stats.ks_2samp(statistic(ours), statistic(theirs)).pvalue > 0.001
    assert abs(np.linalg.det(ours).mean()) < 0.07
