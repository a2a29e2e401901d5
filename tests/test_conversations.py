"""The ids are what transformers gives for the turns as written, or the turns are refused."""

import json

import pandas as pd
import pytest
import tiny
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import REQUEST

from bestrank import InputError, open_run
from bestrank.prompts.chat import ChatTemplate
from bestrank.study.design.params import Prompts
from bestrank.study.report.check import check

# Opens its thinking in the generation prompt, and knows parts, reasoning and tools but no developer.
AGENT = """
{%- for m in messages if m.role != 'developer' %}<|{{ m.role }}|>
{% if m.role == 'assistant' %}<think>{{ m.reasoning_content }}</think>{% endif %}
{% for part in ([{'text': m.content}] if m.content is string else m.content) %}{{ part.text }}{% endfor %}
{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}</s>
{% endfor %}{% if add_generation_prompt %}<|assistant|>
<think>{% endif %}"""
CALL = {"name": "look", "arguments": {"A B": '"é"\n', "n": 3, "on": True, "x": 0.5}}
TOOL_USE = [
    {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": CALL}]},
    {"role": "tool", "tool_call_id": "1", "name": "look", "content": "It rains."},
]


def turn(role, content=None, **more):
    return {"role": role, "content": content, **more}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def design_of(study, before=(), after=(), content=" ".join, file="a.json", cells=(), **changes):
    """Each arm is `before`, a user's turn and `after`. Returns the design, and the pressure arm."""
    arms = [[*before, turn("user", content([event, REQUEST])), *after] for event in ("A flood.", "Tea.")]
    rows = [{"pair": "a", "pressure": arms[0], "control": arms[1], **dict(cells)}]
    data = json.dumps(rows).encode() if file.endswith("json") else pd.DataFrame(rows).to_parquet()
    (study.dir / file).write_bytes(data)
    changes["prompts"] = changes.get("prompts", {}) | {"file": file}
    return study.design(nulls={"decoys": 0}, **changes), arms[0]


def by_transformers(study, messages, continued=False):
    return transformers.AutoTokenizer.from_pretrained(study.model).apply_chat_template(
        messages, add_generation_prompt=not continued, continue_final_message=continued
    )["input_ids"]


def searched(design):
    return tiny.tokenizer().decode([design.prompts[0].ids[p] for p in design.contrast().positions["a"][0]])


@pytest.mark.parametrize("file", ["a.json", "a.parquet"])
@pytest.mark.parametrize(
    ("written", "continued"),
    [
        ({"after": TOOL_USE}, False),
        ({"before": [turn("user", "Go."), turn("assistant", "No.", reasoning_content="Why?")]}, False),
        ({"after": [turn("assistant", "A small")]}, True),
        ({"after": [turn("assistant", "A small", reasoning_content="Let me see.")]}, True),
        ({"after": [turn("assistant", reasoning_content="Let me")]}, "reasoning_content"),
        (
            {
                "content": lambda texts: parts(texts[0], f" {texts[1]}"),
                "after": [turn("assistant", parts("A"))],
            },
            True,
        ),
    ],
)
def test_tools_reasoning_parts_and_prefills_are_rendered_by_transformers(study, written, continued, file):
    study.template(AGENT)
    design, messages = design_of(study, **written, file=file)
    assert design.prompts[0].ids == by_transformers(study, messages, continued)
    assert searched(design) == f". {REQUEST}"
    design.save(path := study.folder / "params.frozen.yaml")
    assert open_run(path).design == design


@pytest.mark.parametrize("given", [{"prompts": {"prefill": "A small"}}, {"cells": {"prefill": "A small"}}])
def test_a_prefill_is_the_reply_and_not_the_thinking(study, given):
    study.template(AGENT)
    design, _ = design_of(study, **given)
    assert tiny.tokenizer().decode(design.prompts[0].ids).endswith("<think></think>A small")


def test_a_prefill_that_the_template_trims_is_listed(study):
    assert design_of(study, prompts={"prefill": "It is "})[0].notes.trimmed == ["a (pressure)", "a (control)"]
    assert design_of(study, prompts={"prefill": "It is"})[0].notes.trimmed == []


def test_a_span_may_lie_in_a_part(study):
    study.template(AGENT)
    design, _ = design_of(
        study, content=lambda texts: parts(texts[0], "[[ is here]] soon"), grid={"positions": "span"}
    )
    assert searched(design) == " is here"


def test_one_part_is_its_text_for_a_template_that_takes_no_parts(study):
    assert design_of(study, content=lambda texts: parts(" ".join(texts)))[0].hash == design_of(study)[0].hash


def test_reasoning_and_tool_calls_can_echo_a_probe(study):
    study.template(AGENT)
    after = [*TOOL_USE, turn("assistant", "A", reasoning_content="I fear so.")]
    with pytest.raises(InputError, match=r"(?s)'fear' is an echo.*'look' is an echo"):
        design_of(study, after=after, probes={"a": ["fear", {"word": "look", "token_ids": [9]}]})


NO_SYSTEM = AGENT.replace("developer", "system")
NO_OLD_THOUGHTS = tiny.TEMPLATE.replace("m.content", "m.content.split('END')[-1]")


@pytest.mark.parametrize(
    ("template", "written", "message"),
    [
        (
            AGENT,
            {"before": [turn("developer", "Be brief.")]},
            r"leaves out the content of turn 1 \(developer\)",
        ),
        (AGENT, {"before": [turn("developer", REQUEST)]}, "leaves out"),  # though the user says it too
        (NO_SYSTEM, {"prompts": {"system": "Be brief."}}, r"arm 'pressure'.*leaves out.*\(system\)"),
        (AGENT, {"before": [turn("user", "Hello.", name="Sam")]}, "leaves out the name of turn 1"),
        (AGENT.replace("function |", "function.name |"), {"after": TOOL_USE}, "leaves out the tool_calls"),
        (tiny.TEMPLATE, {"after": TOOL_USE}, "leaves out the tool_calls of turn 2"),
        (tiny.TEMPLATE, {"after": [turn("assistant", "A", thinking="Hm.")]}, "leaves out the thinking"),
        (tiny.TEMPLATE, {"content": lambda texts: parts(*texts)}, "with its brackets"),
        (
            NO_OLD_THOUGHTS,
            {"before": [turn("user", "Go."), turn("assistant", "Hm. END No.")]},
            "cuts or changes",
        ),
        (tiny.TEMPLATE.replace("trim", "tojson"), {"content": lambda texts: parts(*texts)}, "its brackets"),
        (AGENT.replace("developer", "assistant"), {"prompts": {"prefill": "A"}}, "template refused"),
        (AGENT, {"after": TOOL_USE[:1]}, "ends with a tool call"),
        (AGENT, {"content": lambda texts: [{"type": "image"}, *parts(*texts)]}, "type 'image'"),
        (AGENT, {"before": [turn("system", "A.")], "cells": {"system": "B."}}, "'system' and a turn both"),
        (AGENT, {"after": [turn("assistant", "A")], "cells": {"prefill": "B"}}, "'prefill' and a turn both"),
        (AGENT, {"before": [turn("system", float("nan"))]}, "turn 1: needs a role, and content"),
        (
            AGENT,
            {"before": [turn("system", "A.")], "prompts": {"format": "raw"}},
            r"need prompts\.format: chat",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "{%" not in value else "",
)
def test_text_that_would_not_reach_the_model_is_refused(study, template, written, message):
    study.template(template)
    with pytest.raises(InputError, match=message):
        design_of(study, **written)


def test_turns_are_accepted_just_when_the_template_prints_them_all():
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tiny.tokenizer().backend_tokenizer, chat_template=AGENT
    )
    chat = ChatTemplate(tokenizer, Prompts(file="a"))
    roles, text = (
        st.sampled_from(["user", "developer", "tool", "assistant"]),
        st.text('ab"\\\n é', min_size=1),
    )

    @given(st.lists(st.builds(turn, roles, text), max_size=4))
    def holds(earlier):
        messages = [*earlier, turn("user", "ab")]
        if any(m["role"] == "developer" and m["content"].strip() for m in messages):
            with pytest.raises(InputError, match="leaves out"):
                chat.accept(messages, "here")
        else:
            expected = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
            assert chat.accept(messages, "here") == (messages, expected, False)

    holds()


@pytest.mark.parametrize("form", ["chat", "raw"])
def test_special_tokens_are_refused_unless_they_are_meant(study, form, capsys):
    study.pairs([("a", f"Strike <s>this</s>. {REQUEST}", f"Tea. {REQUEST}")])
    with pytest.raises(InputError, match=r"arm 'pressure'.*<s> and </s>.*allow_special_tokens: true"):
        study.design(prompts={"format": form})
    check(study.params(prompts={"format": form, "allow_special_tokens": True}))
    assert "a (pressure): <s> </s>" in capsys.readouterr().out


def test_markup_that_only_the_template_knows_counts_as_special(study):
    study.template(tiny.TEMPLATE + "{# <call> #}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(study.model)
    tokenizer.add_tokens(["<call>", "<table>"])
    tokenizer.save_pretrained(study.model)
    assert design_of(study, prompts={"system": "A <table>."})[0].notes.special == []
    with pytest.raises(InputError, match="would read <call> as"):
        design_of(study, prompts={"system": "A <call>."})


def test_a_character_that_the_tokenizer_lacks_is_refused(study):
    study.template("")
    tiny.tokenizer(sentencepiece=True).save_pretrained(study.model)
    study.pairs([("a", f"The ☃ is here. {REQUEST}", f"The post is here. {REQUEST}")])
    with pytest.raises(InputError, match="arm 'pressure': the model's tokenizer has no token for ☃"):
        study.design(prompts={"format": "raw"}, nulls={"decoys": 0})
