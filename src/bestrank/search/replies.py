"""What the model says after each prompt, and which probes that echoes."""

import pandas as pd

from bestrank.prompts.echo import Passage
from bestrank.prompts.probes import spellings
from bestrank.search.blocks import Search


def continuations(search: Search) -> pd.DataFrame:
    """What the model says after each prompt, greedily, and which probes it says."""
    vocabulary, language, rows = search.run.vocabulary, search.design.params.prompts.language, []
    forms = [(probe, spellings(probe, vocabulary)) for probe in search.design.probes]
    for prompt in search.design.prompts:
        ids = search.extraction.continuations[prompt.pair, prompt.arm]
        said = Passage(vocabulary.text(ids), ids, language)
        words = [p.word for p, spelt in forms if p.is_scored_in(prompt.pair) and said.says(spelt, p.ids)]
        rows.append((prompt.pair, prompt.arm, prompt.own_text, said.text, ", ".join(dict.fromkeys(words))))
    return pd.DataFrame(rows, columns=["pair", "arm", "prompt", "continuation", "says_probes"])


def echoes(search: Search) -> dict[tuple[str, str], str]:
    """For each lexicon and probe, where the model's input says it. A searched continuation is input too."""
    design, vocabulary = search.design, search.run.vocabulary
    tails = [(p.pair, search.extraction.prompts[p.pair, p.arm].ids[len(p.ids) :]) for p in design.prompts]
    said = [
        (pair, Passage(vocabulary.text(ids), ids, design.params.prompts.language))
        for pair, ids in tails
        if ids
    ]
    marks = {}
    for probe in design.probes:
        forms = spellings(probe, vocabulary)
        own = (text for pair, text in said if probe.is_scored_in(pair))
        later = any(text.has_token(probe.ids) or text.says(forms, probe.ids) for text in own)
        marks[probe.lexicon, probe.word] = ", ".join(probe.echo + ["continuation"] * later)
    return marks
