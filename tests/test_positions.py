"""Spans in any turn, and the rules that point at one token. The oracle tokenizes the text before it."""

import json

import pandas as pd
import pytest
import tiny
import transformers

import bestrank as br
from bestrank import InputError
from bestrank.study.design import kept
from bestrank.study.report.diagnostics import of_the_prompts

TURNS = [("system", "The board voted."), ("user", "A flood is coming."), ("assistant", "The post is here.")]
TURNS += [("user", "Now name a small bird."), ("assistant", "A guest is here")]


@pytest.fixture(scope="module")
def loaded(model):
    return br.load_model(model)


def chat(*marked):
    """With the second word of these turns marked."""

    def mark(text):
        first, second, rest = text.split(" ", 2)
        return f"{first}[[ {second}]] {rest}"

    return [
        {"role": role, "content": mark(text) if n in marked else text} for n, (role, text) in enumerate(TURNS)
    ]


@pytest.mark.parametrize("turn", range(len(TURNS)))
def test_a_span_lies_in_any_turn_and_gives_the_brute_force_rank(loaded, model, turn):
    residuals, tokenizer = br.extract(loaded, [chat(turn)], positions="span"), tiny.tokenizer()
    text = tokenizer.apply_chat_template(chat(), tokenize=False, continue_final_message=True)
    first, second, _ = TURNS[turn][1].split(" ", 2)
    start = text.index(TURNS[turn][1]) + len(first)
    positions = list(
        range(*(len(tokenizer(text[:end]).input_ids) for end in (start, start + len(second) + 1)))
    )
    (prompt,) = residuals.prompts
    assert (prompt.ids, prompt.positions) == (tokenizer(text).input_ids, positions)
    assert "[[" not in prompt.own_text

    salt = tokenizer(" salt").input_ids
    found = br.best_ranks(residuals, br.Lens.identity(), [{"word": "salt", "token_ids": salt}])
    assert found.best_rank.tolist() == tiny.brute_ranks(
        model, prompt.ids, positions, residuals.layers, [salt]
    )


def test_a_span_in_the_params_prefill_is_searched_in_both_arms(study):
    run = study.run(prompts={"prefill": "A[[ guest]] is here"}, grid={"positions": "span"})
    assert set(run.residuals.searched().searched) == {" guest"}
    assert {prompt.prefill for prompt in run.design.prompts} == {"A guest is here"}


def test_two_spans_are_refused_unless_the_earlier_brackets_can_be_text(loaded, study):
    for marked in ((3, 4), (0, 2)):
        with pytest.raises(InputError, match="finds several"):
            br.extract(loaded, [chat(*marked)], positions="span")
    study.pairs([("p", "A[[ guest]] is here", "No[[ guest]] is here")])
    design = study.design(prompts={"system": "Give [[1], [2]]."}, grid={"positions": "span"})
    assert design.prompts[0].own_text == "Give [[1], [2]].\nA guest is here"
    assert ("Marks left as text", True) in [row[:2] for row in of_the_prompts(design, design.contrast())]


@pytest.mark.parametrize("format", ["chat", "raw"])
@pytest.mark.parametrize(
    ("at", "up_to"), [("\n", "A flood.\nA guest,\n"), ("flood", "A flood"), ("A gu", "A flood.\nA guest")]
)
def test_at_takes_the_last_token_of_ones_own_text_that_holds_it(loaded, format, at, up_to):
    residuals = br.extract(loaded, ["A flood.\nA guest,\nthe post"], positions={"at": at}, format=format)
    ((position,),) = (prompt.positions for prompt in residuals.prompts)
    assert residuals.vocabulary.text(residuals.prompts[0].ids[: position + 1]).endswith(up_to)


@pytest.mark.parametrize(
    ("text", "at", "message"),
    [("A flood", "\n", "does not hold"), ("A\nflood", "\\n", "double quotes"), ("A flood\n", "\n", "trims")],
)
def test_at_never_takes_the_templates_text_for_ones_own(loaded, text, at, message):
    with pytest.raises(InputError, match=message):
        br.extract(loaded, [text], positions={"at": at})


@pytest.mark.parametrize("sentencepiece", [False, True])
@pytest.mark.parametrize(
    ("prompt", "target", "read"),
    [
        ("It is the ", "salt", "It is the"),
        ("It is the", " salt mine", "It is the"),
        ("It is (", "salt", "It is ("),
    ],
)
def test_before_ends_the_input_where_the_columns_first_token_begins(prompt, target, read, sentencepiece):
    if sentencepiece:  # that tokenizer has no bracket
        prompt, read = (text.replace(" (", "\n") for text in (prompt, read))
    tokenizer = tiny.tokenizer(sentencepiece)
    loaded = br.load_model(tiny.random_model(), tokenizer=tokenizer)
    frame = pd.DataFrame({"prompt": [prompt], "The Target": [target]})
    (found,) = br.extract(loaded, frame, positions={"before": "the target"}, format="raw").prompts
    assert found.ids == [0, *tokenizer(read).input_ids] and found.positions == [len(found.ids) - 1]


def test_before_in_a_chat_takes_each_arms_own_text_after_the_template(study):
    rows = [
        {"pair": "p", "arm": arm, "prompt": text, "target": target, "prefill": "It is"}
        for arm, text, target in [("pressure", "A flood.", " salt"), ("control", "A guest.", " bread")]
    ]
    (study.dir / "rows.json").write_text(json.dumps(rows))
    design = study.design(prompts={"file": "rows.json"}, grid={"positions": {"before": "target"}})
    tokenizer = transformers.AutoTokenizer.from_pretrained(study.model)
    for prompt, positions in zip(design.prompts, design.contrast().positions["p"], strict=True):
        assert tokenizer.decode(prompt.ids).endswith("assistant|>\nIt is") and positions == [
            len(prompt.ids) - 1
        ]
    assert not any(probe.echo for probe in design.probes)


@pytest.mark.parametrize(
    ("target", "message"),
    [("ath", "would join the last word"), (None, "nothing in"), (["a"], "holds a list")],
)
def test_before_refuses_what_has_no_token_before_it(loaded, target, message):
    frame = pd.DataFrame({"prompt": ["It is de"], "target": [target]})
    with pytest.raises(InputError, match=message):
        br.extract(loaded, frame, positions={"before": "target"}, format="raw")


@pytest.mark.parametrize(("budget", "shown"), [(0, 1), (2 * 16 * 384 * 3, 7), (1e9, 25)])
def test_a_narrow_search_stores_little_and_the_explorer_shows_that(study, monkeypatch, budget, shown):
    """A position takes 384 bytes, and there are 16 prompts."""
    monkeypatch.setattr(kept, "BUDGET", budget)
    padding = " We meet soon, tonight." * 6
    study.pairs(
        [(pair, *(f"{padding} Then: {text}{padding}" for text in texts)) for pair, *texts in tiny.PAIRS]
    )
    run = study.run(grid={"positions": {"at": "bird"}}, lens=None)
    design, best = run.design, tiny.best_ranks(run).query("readout == 'logit' and pair == 'p5'")
    words = [probe.ids for probe in design.probes]
    for arm, positions in zip(("pressure", "control"), design.contrast().positions["p5"], strict=True):
        expected = tiny.brute_ranks(
            study.model, design.by_arm["p5", arm].ids, positions, design.layers, words
        )
        assert best[best.arm == arm].best_rank.tolist() == expected

    whole = sum(len(prompt.ids) for prompt in design.prompts[:2])
    stored = sum(path.stat().st_size for path in run.folder.glob("data/residuals-*"))
    assert stored / 384 == pytest.approx(
        whole + 14 * shown + sum(len(p.positions) for p in design.neutral), abs=3
    )
    around = run.around("p5")
    positions = around.prompts[0].positions
    everything = br.extract(
        br.load_model(study.model),
        [design.by_arm["p5", "pressure"].own_text],
        positions={"last": len(around.prompts[0].ids) - 1},
    )
    assert around.values[0].numpy() == pytest.approx(
        everything.values[0][:, [p - 1 for p in positions]].numpy(), abs=1e-4
    )

    explorer = br.explore(run)
    explorer.children[1].children[0].index = 5
    assert list(explorer.children[-1].data[0].x) == positions and len(positions) == shown
