"""Decoys are like their lexicon in baseline and in likeness, and come from the tokenizer's own words."""

from itertools import combinations

import numpy as np
import pytest
import tiny
from scipy.spatial.distance import cosine

from bestrank.prompts.vocabulary import Vocabulary
from bestrank.stats.decoys import Words, choose_decoys, likeness, main_axis


def mean_cosine(rows):
    return np.mean([1 - cosine(a, b) for a, b in combinations(rows, 2)])


@pytest.fixture(scope="module")
def pool():
    """A hundred topics of 40 words, whose baselines have nothing to do with their topic."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, 64)).repeat(40, axis=0) + rng.normal(size=(4000, 64))
    return Words(rng.uniform(5, 15, 4000), rows / np.linalg.norm(rows, axis=1, keepdims=True))


@pytest.mark.parametrize(("rows", "expected"), [(np.arange(8), 0.5), (np.arange(8) * 40, 0)])
def test_decoys_are_as_alike_as_their_lexicon_and_near_it_in_baseline(pool, rows, expected):
    probes, others = pool.take(rows), pool.take(np.arange(320, 4000))
    chosen = choose_decoys(probes, others, 99, seed=0)
    alike = np.array([mean_cosine(others.directions[one]) for one in chosen])
    assert likeness(probes.directions) == pytest.approx(mean_cosine(probes.directions))
    assert likeness(probes.directions) == pytest.approx(expected, abs=0.1)
    assert np.median(np.abs(alike - likeness(probes.directions))) < 0.02
    assert np.median(np.abs(others.baselines[chosen] - probes.baselines)) < 1  # by chance, 2.9
    assert all(len(set(one)) == 8 for one in chosen) and len(np.unique(chosen)) > 400


def test_words_that_share_only_their_rarity_do_not_pass_for_a_topic(pool):
    rows = pool.directions + np.outer(np.arange(4000) % 2, np.eye(64)[0] * 1.4)  # every other word is rare
    skewed = Words(pool.baselines, rows / np.linalg.norm(rows, axis=1, keepdims=True))

    def topics_in_a_decoy(words):
        chosen = choose_decoys(words.take(np.arange(8)), words.take(np.arange(40, 4000)), 99, seed=0)
        return np.mean([len(set(one // 40)) for one in chosen])

    plain = topics_in_a_decoy(pool)
    assert topics_in_a_decoy(skewed) > 1.5 * plain
    assert topics_in_a_decoy(skewed.without(main_axis(skewed))) == pytest.approx(plain, rel=0.2)


def test_decoys_depend_on_the_seed_and_not_on_their_number(pool):
    probes = pool.take(np.arange(4))
    chosen = choose_decoys(probes, pool, 99, seed=0)
    assert (choose_decoys(probes, pool, 5, seed=0) == chosen[:5]).all()
    assert (choose_decoys(probes, pool, 5, seed=1) != chosen[:5]).any()


def test_only_one_pairs_words_must_differ(pool):
    owners = [[f"p{n // 3}"] for n in range(30)]
    chosen = choose_decoys(pool.take(np.zeros(30, dtype=int)), pool.take(np.arange(5)), 9, 0, owners)
    assert all(len(set(own)) == 3 for own in chosen.reshape(-1, 3))


def test_a_studys_likeness_is_that_of_the_models_centred_unembedding_without_the_pools_main_axis(study):
    run = study.run(nulls={"draws": 0, "decoys": 3})
    words = tiny.by_hand(run, 2, 3, 4)["words"].query("lexicon == 'danger'")
    weight = tiny.random_model().lm_head.weight.double().numpy()
    ids = dict(run.design.pool) | {probe.word: probe.ids for probe in run.probes}
    centred = {name: weight[own].mean(0) - weight.mean(0) for name, own in ids.items()}
    spread = np.cov([centred[name] / np.linalg.norm(centred[name]) for name in run.design.pool], rowvar=False)
    other_axes = np.linalg.eigh(spread).eigenvectors[:, :-1]
    for _, decoy in words.groupby("decoy"):
        for names, found in ((decoy.word, decoy.likeness), (decoy.probe, decoy.probe_likeness)):
            rows = [centred[name] @ other_axes for name in names]
            assert found.tolist() == pytest.approx([mean_cosine(rows)] * 3, abs=1e-5)


@pytest.mark.parametrize("sentencepiece", [False, True])
def test_a_tokenizers_words_are_single_tokens_in_lower_case(sentencepiece):
    tokenizer = tiny.tokenizer(sentencepiece)
    words = Vocabulary(tokenizer.backend_tokenizer.to_str()).words()
    assert {"death", "bread", "删除"} <= set(words) and not {"Death", "007", "no", "think"} & set(words)
    assert all(len(tokenizer.encode(f" {word}")) == 1 for word in words if word in tiny.POOL)


def test_the_pool_has_one_word_for_each_stem_no_first_pieces_and_the_probes_script_first(study):
    pool = list(study.design().pool)
    assert {"death", "honest"} <= set(pool) and pool[-1] == "删除"
    assert "fir" not in pool  # it begins "fire"
    assert len({"file", "files", "filed"} & set(pool)) == 1
    assert next(iter(study.design(probes={"a": ["删除"]}).pool)) == "删除"
