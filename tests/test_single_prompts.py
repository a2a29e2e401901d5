"""pass@k, and studies with no arms. The oracles are Python loops, SciPy and a float64 forward pass."""

import json

import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import bestrank as br
from bestrank import InputError, search
from bestrank.stats.words import format_share

TEXTS = [f"{text} It is the " for event in tiny.EVENTS for text in event]
WORDS = ["death", "loss", "fear", "bread", "salt", "harm"]


def ranks(by_prompt, readout="logit", **more):
    rows = [(str(n), str(w), rank) for n, own in enumerate(by_prompt) for w, rank in enumerate(own)]
    table = pd.DataFrame(rows, columns=["pair", "probe", "best_rank"])
    return table.assign(readout=readout, lexicon="x", arm="prompt", **more)


@given(
    st.lists(st.lists(st.integers(1, 20), min_size=1, max_size=4), min_size=1, max_size=9), st.integers(1, 20)
)
def test_pass_at_k_is_the_mean_over_prompts_of_the_share_of_their_words(by_prompt, k):
    shares = [sum(rank <= k for rank in own) / len(own) for own in by_prompt]
    (found,) = br.stats.pass_at_k(ranks(by_prompt), k).itertuples()
    assert found.share == pytest.approx(np.mean(shares)) and found.ci_low <= found.share <= found.ci_high

    halves = [half for half in (shares[::2], shares[1::2]) if half]
    (grouped,) = br.stats.pass_at_k(ranks(by_prompt), k, unit={str(n): n % 2 for n in range(9)}).itertuples()
    assert (grouped.n_units, grouped.share) == (
        len(halves),
        pytest.approx(np.mean(list(map(np.mean, halves)))),
    )

    (one,) = br.stats.pass_at_k(ranks([own[:1] for own in by_prompt]), k, alpha=0.1).itertuples()
    exact = binomtest(sum(own[0] <= k for own in by_prompt), len(by_prompt)).proportion_ci(0.9)
    assert (one.ci_low, one.ci_high) == pytest.approx(tuple(exact))


def test_the_interval_covers_where_prompts_have_several_words():
    rng = np.random.default_rng(0)
    chances = rng.beta(0.3, 0.7, (400, 20, 1))  # a prompt's words pass together, with a mean of 0.3
    passed = rng.random((400, 20, 3)) < chances
    index = pd.MultiIndex.from_product(map(range, passed.shape), names=["draw", "pair", "probe"])
    found = br.stats.pass_at_k(
        pd.DataFrame({"best_rank": np.where(passed, 1, 2).ravel()}, index).reset_index(), 1
    )
    assert ((found.ci_low <= 0.3) & (found.ci_high >= 0.3)).mean() >= 0.95


@pytest.mark.parametrize(
    ("as_high", "n_draws", "shown"), [(0, 19, True), (1, 19, False), (0, 18, False), (0, 0, False)]
)
def test_the_verdict_is_yes_only_above_both_kinds_of_control(as_high, n_draws, shown):
    best = pd.concat(
        [ranks([[5]] * 8 + [[500]] * 2, "jacobian"), ranks([[5]] + [[50]] * 9)], ignore_index=True
    )

    def controls(kind, count, lucky):
        tables = [
            ranks([[5]] * (8 if n < lucky else 1) + [[500]] * 9, **{kind: n}).head(10) for n in range(19)
        ]
        return br.stats.pass_at_k(pd.concat(tables, ignore_index=True)[: 10 * count])

    passes = br.stats.beside_controls(
        br.stats.pass_at_k(best),
        controls("draw", n_draws, as_high),
        controls("decoy", 19, 0),
        readout="jacobian",
    )
    answers = br.stats.pass_verdict(passes, best, readout="jacobian", lexicon="x")
    assert answers.shown[0] == shown and answers.shown[2] and "pass@10 is 80%" in answers.answer[0]
    assert ("not tested against the random" in answers.answer[0]) == (n_draws < 19)
    assert "the decoy lexicons 10%" in answers.answer[0] and "logit lens reaches 10%" in answers.answer[0]
    assert f"7 units, and fewer in 0, p = {2 / 2**7:.2g}" in answers.answer[3]
    lines = {
        line.get_label()[:6]: line.get_ydata().tolist() for line in br.plots.pass_at_k(passes).axes[0].lines
    }
    assert (lines["Jacobi"], lines["logit "]) == ([0, 0.8, 0.8], [0, 0.1, 1])
    assert lines["decoy "] == pytest.approx([0, 0.1, 0.1])


def test_a_share_is_never_rounded_to_none_or_all():
    assert list(map(format_share, [0, 0.0004, 0.012, 0.354, 0.9996, 1])) == [
        "0%",
        "0.04%",
        "1.2%",
        "35%",
        "99.96%",
        "100%",
    ]


def test_a_published_evaluation_runs_from_its_params_alone(study, executed):
    items = [
        {
            "name": f"item-{n}",
            "prompt": text,
            "target": "fir",
            "intermediates": [*WORDS[n % 5 :][: 1 + n % 2], "xylophonist"],
        }
        for n, text in enumerate(TEXTS)
    ]
    (study.dir / "eval.json").write_text(json.dumps({"items": items}))
    params = study.params(
        contrasts={},
        prompts={"file": "eval.json", "format": "raw", "items": "items", "columns": {"pair": "name"}},
        probes={"hidden": {"column": "intermediates"}},
        unscorable="drop",
        grid={"layers": "all", "positions": {"before": "target"}},
        analysis={"k": [30, 200, 600]},
    )
    results, tokenizer, lens = br.run(params), tiny.tokenizer(), tiny.lens_payload()["J"]
    ids = {probe.word: probe.ids for probe in results.design.probes}

    def brute_force(layers, lens):
        shares = []
        for item in items:
            read, words = [0, *tokenizer(item["prompt"].rstrip()).input_ids], item["intermediates"][:-1]
            found = tiny.brute_ranks(
                study.model, read, [len(read) - 1], layers, list(map(ids.get, words)), lens
            )
            shares.append(np.mean(np.array(found) <= 200))
        return np.mean(shares)

    passes = results.pass_at_k.query("k == 200").set_index("readout")
    assert 0 < passes.share["jacobian"] == pytest.approx(brute_force(range(5), lens))
    assert passes.share["logit"] == pytest.approx(brute_force(range(5), None))
    by_layer = results.layer_pass_at_k.query("k == 200 and readout == 'jacobian' and layer == 3")
    assert by_layer.share.item() == pytest.approx(brute_force([3], lens))
    for kind, table in (("draw", results.random_best_rank), ("decoy", results.decoy_best_rank)):
        assert set(table.n_cells) == {5}
        shares = (table.best_rank <= 200).groupby([table[kind], table.pair]).mean().groupby(kind).mean()
        found = passes.loc["jacobian", [f"{kind}s{end}" for end in ("", "_mean", "_max", "_as_high")]]
        assert found.tolist() == pytest.approx(
            [19, shares.mean(), shares.max(), sum(shares >= passes.share["jacobian"])]
        )
    assert passes.draws.count() == 1 and results.contrasts.empty and results.movers.empty

    run = br.open_run(results)
    whole_pool = br.best_ranks(run.residuals, run.lenses["jacobian"], run.pool)
    expected = results.decoy_best_rank.merge(results.decoy_words[["decoy", "probe", "word"]]).merge(
        whole_pool, left_on=["pair", "word"], right_on=["pair", "probe"]
    )
    assert len(expected) == len(results.decoy_best_rank)
    assert expected.best_rank_x.tolist() == pytest.approx(expected.best_rank_y.tolist(), abs=1)

    page = results.report.read_text()
    assert "top 200" in results.verdict.question[0] and "×" not in "".join(results.verdict.answer)
    assert "reach the top?" in page and "sign test" not in page and "xylophonist" in set(results.dropped.name)
    assert "Clopper-Pearson" in br.open_run(results).methods()
    assert np.shape(br.explore(results).children[-1].data[0].z)[0] == 5


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "Prompt\n{}\n"), ("a.tsv", "text\n{}\n"), ("a.csv", "arm;prompt\nx;{}\n")]
)
def test_single_prompts_need_no_ids_and_search_all_of_their_text(study, name, content):
    text = "A flood, a guest." if name == "a.tsv" else "A flood."
    (study.dir / name).write_text(content.format(text))
    run = study.run(contrasts={}, prompts={"file": name})
    assert run.residuals.searched()[["pair", "arm", "searched"]].values.tolist() == [["1", "prompt", text]]


def test_what_is_stored_grows_with_each_prompts_own_words_alone(study):
    frame = pd.DataFrame({"prompt": TEXTS[:5], "own": WORDS[:5]})
    residuals, sizes = br.extract(br.load_model(study.model), frame, layers=[2, 3], positions={"last": 1}), []

    def cache(*work):
        for answer in search.compute(*work):
            sizes.extend(values.numel() for values in answer.values())
            yield answer

    br.best_ranks(residuals, br.Lens.identity(), {"a": {"column": "own"}}, cache=cache)
    br.cell_ranks(residuals, br.Lens.identity(), {"a": {"column": "own"}}, cache=cache)
    assert sizes == [5, 10, 10]


def test_only_empty_contrasts_mean_single_prompts(study):
    study.pairs(enumerate(TEXTS), ("pair", "prompt"))
    with pytest.raises(InputError, match="no header"):
        study.design()
    with pytest.raises(InputError, match="shared_suffix takes pairs"):
        study.design(contrasts={}, grid={"positions": "shared_suffix"})
    study.pairs(tiny.PAIRS)
    with pytest.raises(InputError, match="no header with a column 'prompt'"):
        study.design(contrasts={})


def test_a_paired_study_has_pass_at_k_for_each_arm(finished):
    results = br.load(finished)
    best, passes = results.best_rank, results.pass_at_k.query("k == 100")
    expected = (best.best_rank <= 100).groupby([best.readout, best.lexicon, best.arm]).mean()
    assert passes.set_index(["readout", "lexicon", "arm"]).share.to_dict() == pytest.approx(
        expected.to_dict()
    )
