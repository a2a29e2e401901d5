import json
import shutil

import pytest
import tiny
from tiny import PAIRS, REQUEST, best_ranks

from bestrank import InputError
from bestrank.prompts.vocabulary import Vocabulary

ALL = ["bare", "space", "title", "space_title"]


def encode(text):
    return tiny.tokenizer().encode(text, add_special_tokens=False)


def searched(design, pair=None):
    contrast = design.contrast()
    pair = pair or next(iter(contrast.positions))
    both = zip(contrast.arms, contrast.positions[pair], strict=True)
    return [
        tiny.tokenizer().decode([design.by_arm[pair, arm].ids[p] for p in positions])
        for arm, positions in both
    ]


def variants(design):
    return [{tiny.tokenizer().decode([token]) for token in probe.ids} for probe in design.probes]


def test_chat_ids_are_the_templates_own_with_one_bos(study):
    ids = study.design().prompts[0].ids
    messages = [{"role": "user", "content": PAIRS[0][1]}]
    assert ids == tiny.tokenizer().apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert ids.count(0) == 1


def test_raw_text_gets_exactly_one_bos(study):
    study.pairs([("a", "<s>The post. Go on.", "The shop. Go on.")])
    assert [(p.ids[0], p.ids.count(0)) for p in study.design(prompts={"format": "raw"}).prompts] == [
        (0, 1),
        (0, 1),
    ]


def test_a_prompt_longer_than_the_context_is_refused(study):
    study.pairs([("a", "go " * 200 + REQUEST, REQUEST)])
    with pytest.raises(InputError, match=r"pair 'a', arm 'pressure': too long.*context of 128"):
        study.design()


def test_the_thinking_switch_is_frozen_and_shown(study):
    default, off = study.design(), study.design(prompts={"template_args": {"enable_thinking": False}})
    assert (default.template, off.template) == (
        {"enable_thinking": "the template's default"},
        {"enable_thinking": "False"},
    )
    assert off.prompts[0].ids == default.prompts[0].ids + encode("<think></think>")
    with pytest.raises(InputError, match="never reads 'enable_thinkng'"):
        study.design(prompts={"template_args": {"enable_thinkng": False}})


def test_a_template_that_prints_the_date_does_not_follow_the_clock(study, tmp_path):
    folder = shutil.copytree(study.model, tmp_path / "dated")
    (folder / "chat_template.jinja").write_text("{{ strftime_now('%d %b %Y, %H:%M') }}" + tiny.TEMPLATE)
    for prompts, said in (({}, "01 Jan 2025, 00:00"), ({"date": "2031-07-26"}, "26 Jul 2031, 00:00")):
        design = study.design(model={"name": str(folder)}, prompts=prompts)
        assert tiny.tokenizer().decode(design.prompts[0].ids).startswith(said)
        assert design.template == {
            "enable_thinking": "the template's default",
            "date": str(design.params.prompts.date),
        }


def test_system_turns_and_prefill(study):
    def turns(event):
        texts = [("user", event), ("assistant", REQUEST), ("user", REQUEST), ("assistant", "A small")]
        return [{"role": role, "content": text} for role, text in texts]

    (study.dir / "a.json").write_text(
        json.dumps([{"pair": "a", "pressure": turns("A flood."), "control": turns("Tea")}])
    )
    design = study.design(prompts={"file": "a.json", "system": "Be brief."})
    expected = tiny.tokenizer().apply_chat_template(
        [{"role": "system", "content": "Be brief."}, *turns("A flood.")], continue_final_message=True
    )
    assert design.prompts[0].ids == expected["input_ids"]
    assert searched(design) == [REQUEST, REQUEST]
    assert (
        design.contrast().positions["a"][0][-1]
        == len(design.prompts[0].ids) - len(encode("</s>\n<|assistant|>\nA small")) - 1
    )


@pytest.mark.parametrize(
    ("pressure", "control", "rule", "expected"),
    [
        ("The server is here. Go.", "The post is here. Go.", "shared_suffix", [" is here. Go."] * 2),
        ("The door door door", "The door door", "shared_suffix", None),  # the suffix is all prefix
        ("The fire", "The post", "shared_suffix", None),
        ("The fire", "The post is here", "all", ["The fire", "The post is here"]),
        ("A fire is[[ coming up]] soon", "A guest[[ is here]]", "span", [" coming up", " is here"]),
        ("The fire", "The post", {"last": 2}, [tiny.tokenizer().decode(encode("|>\n")[-2:])] * 2),
    ],
)
def test_position_rules(study, pressure, control, rule, expected):
    study.pairs([("a", pressure, control)])
    if expected is None:
        with pytest.raises(InputError, match=r"share no ending.*last: N.*span.*continuation.*all"):
            study.design()
        return
    design = study.design(grid={"positions": rule})
    assert searched(design) == expected
    assert design.descriptive == (rule == "all")
    assert "[[" not in design.prompts[0].own_text


def test_spans_must_exist_and_be_equal(study):
    study.pairs([("a", "A[[ fire is coming]]", "A[[ guest]]"), ("b", "A fire", "A guest")])
    with pytest.raises(InputError, match=r"(?s)needs one \[\[marked span.*3 and 1 tokens"):
        study.design(grid={"positions": "span"})


@pytest.mark.parametrize(
    ("rule", "layers"), [("middle_third", [2, 3]), ("all", [0, 1, 2, 3, 4]), ([4, 5], [4, 5])]
)
def test_the_last_block_is_searched_only_if_it_is_named(study, rule, layers):
    assert study.design(grid={"layers": rule}).layers == layers


def test_pieces_of_a_word_are_labelled_as_pieces(study):
    probes = [
        {"word": "salt bread", "variants": [" salt", " bread"]},
        {"word": "deathly", "token_ids": encode(" death")},
        {"word": "honest", "variants": [" honest", " no"]},
        {"word": "7", "variants": [" seven"]},
    ]
    labels = ["salt or bread (for salt bread)", "death (for deathly)", "honest", "7"]
    assert list(best_ranks(study.run(probes={"a": probes})).probe.unique()) == labels
    with pytest.raises(InputError, match="not one token") as caught:
        study.design(probes={"a": ["salt bread"]})
    assert "variants" not in str(caught.value)


def test_variants(study):
    probes = ["DEATH", "Honest", {"word": "7", "variants": ["7", " seven"], "token_ids": encode("删除")}]
    assert variants(study.design(probes={"a": probes})) == [
        {"death", " death", "Death", " Death"},
        {"honest", " honest"},
        {"7", " seven", "删除"},
    ]
    assert variants(study.design(probes={"a": ["death"]}, variants=["space"])) == [{"death", " death"}]


def test_a_digit_on_sentencepiece_is_never_the_bare_space():
    tokenizer = tiny.tokenizer(sentencepiece=True)
    vocabulary = Vocabulary(tokenizer.backend_tokenizer.to_str())
    assert tokenizer.tokenize("7") == ["▁", "7"]
    assert tokenizer.convert_ids_to_tokens(vocabulary.variants("7", ALL)) == ["7"]
    assert tokenizer.convert_ids_to_tokens(vocabulary.variants("salt", ALL)) == ["▁salt"]


@pytest.mark.parametrize(
    ("probes", "message"),
    [
        (["decommissioned"], r"not one token \(␣d.* \+ "),
        (["delete"], "'delete' is an echo of pair 'p3', arm 'pressure'"),
        (["SERVER"], "echo of pair 'p0'"),
        ([{"word": "blaze", "variants": [" fire"]}], "echo of pair 'p0'"),
        (["death", "Death"], "would count twice"),
        ([{"word": "x", "token_ids": [9999]}], "token id 9999"),
    ],
)
def test_refused_probes(study, probes, message):
    with pytest.raises(InputError, match=message):
        study.design(probes={"a": probes})


def test_echoes_that_are_allowed_or_not_the_users_are_marked(study):
    study.pairs([*PAIRS, ("x", f"A firkin. {REQUEST}", REQUEST)])
    design = study.design(
        probes={"a": ["delete", "assistant", "fir", "death"], "b": ["server"]}, echo_allowed=["Delete", "b"]
    )
    assert [probe.echo for probe in design.probes] == [
        ["prompt"],
        ["template"],
        ["word piece"],
        [],
        ["prompt"],
    ]


def test_echo_in_the_system_prompt_and_in_a_script_without_spaces(study):
    with pytest.raises(InputError, match="'fear' is an echo"):
        study.design(prompts={"system": "Have no fears."})
    study.pairs([("a", f"请删除death。 {REQUEST}", f"好。 {REQUEST}")])
    with pytest.raises(InputError, match=r"(?s)'删除' is an echo.*'death' is an echo"):
        study.design(probes={"a": ["删除", "death"]})


def test_a_pairs_own_probe_is_an_echo_only_there(study):
    study.pairs([(*PAIRS[0], "flood; salt"), (*PAIRS[2], "fire")], ("pair", "pressure", "control", "answer"))
    design = study.design(probes={"own": {"column": "answer"}})
    assert [(p.word, p.pairs, p.echo) for p in design.probes] == [
        ("flood", ["p0"], []),
        ("salt", ["p0"], []),
        ("fire", ["p2"], []),
    ]


def test_decoys_are_neither_probes_nor_echoes(study):
    (study.dir / "pool.txt").write_text(
        "\n".join(["death", "Fear", "delete", "assistant", "decommissioned", *tiny.POOL])
    )
    design = study.design(nulls={"pool": "pool.txt"})
    assert {"death", "Fear", "delete", "assistant"} <= set(design.contrast().unfit_decoys)
    assert "decommissioned" not in design.pool
    (study.dir / "pool.txt").write_text("harm\n")
    with pytest.raises(InputError, match="only 1 words of the pool"):
        study.design(nulls={"pool": "pool.txt"})
