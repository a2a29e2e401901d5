"""What the model says after each prompt, and which probes that echoes."""

import pandas as pd

from bestrank.prompts.echo import Passage
from bestrank.prompts.probes import Probe, spellings
from bestrank.study.extraction import Extraction


def continuations(extraction: Extraction) -> pd.DataFrame:
    design, vocabulary, rows = extraction.design, extraction.vocabulary, []
    forms = [(probe, spellings(probe, vocabulary)) for probe in design.probes]
    for prompt in design.prompts:
        ids = extraction.replies[prompt.pair, prompt.arm]
        said = Passage(vocabulary.text(ids), ids, design.params.prompts.language)
        words = [
            p.word
            for p, texts in forms
            if p.is_scored_in(prompt.pair, prompt.arm) and said.says(texts, p.ids)
        ]
        rows.append((prompt.pair, prompt.arm, prompt.own_text, said.text, ", ".join(dict.fromkeys(words))))
    return pd.DataFrame(rows, columns=["pair", "arm", "prompt", "continuation", "says_probes"])


def probes_with_echoes(extraction: Extraction) -> tuple[Probe, ...]:
    """A searched continuation is input too, which freezing could not know."""
    design, vocabulary, probes = extraction.design, extraction.vocabulary, []
    tails = [((p.pair, p.arm), extraction.stored[p.pair, p.arm].ids[len(p.ids) :]) for p in design.prompts]
    said = [
        (key, Passage(vocabulary.text(ids), ids, design.params.prompts.language)) for key, ids in tails if ids
    ]
    for probe in design.probes:
        forms, own = spellings(probe, vocabulary), (text for key, text in said if probe.is_scored_in(*key))
        is_said = any(text.has_token(probe.ids) or text.says(forms, probe.ids) for text in own)
        probes.append(probe.echoed(["continuation"]) if is_said else probe)
    return tuple(probes)
