"""How a contrast's arms are worded: what a pair looks like, and which words go with one arm."""

import re
import unicodedata
from collections import Counter

import pandas as pd
from scipy.stats import binomtest

from bestrank.prompts.echo import UNSPACED, WORD
from bestrank.prompts.sentences import shared_start
from bestrank.show import dagger
from bestrank.study.design.frozen import Contrast, Design
from bestrank.study.design.summary import dropped

WORDS = re.compile(f"{WORD.pattern}(?:['’]{WORD.pattern})*|[{UNSPACED}]")
LEAD = 0.2  # the share of pairs by which one arm must lead, for a word to be its own
LISTED = 6  # words in one sentence
LEAD_IN, EXCERPT = 40, 200  # characters of a prompt: before the difference, and in all


def arm_words(design: Design) -> pd.DataFrame:
    """Each word with its `arm`, the pairs in which that arm has it `more` often and `fewer`, and their p."""
    rows = [(contrast.name, *row) for contrast in design.contrasts for row in _lopsided(design, contrast)]
    return pd.DataFrame(rows, columns=["contrast", "word", "arm", "more", "fewer", "p"])


def _lopsided(design: Design, contrast: Contrast) -> list[tuple[str, str, int, int, float]]:
    """Counts are compared within a pair, so a word of the shared question still shows if one arm adds it."""
    leads: list[Counter[str]] = [Counter(), Counter()]
    for pair in contrast.positions:
        texts = (unicodedata.normalize("NFKC", design.by_arm[pair, arm].own_text) for arm in contrast.ends)
        first, second = (Counter(WORDS.findall(text.casefold())) for text in texts)
        leads[0].update((first - second).keys())
        leads[1].update((second - first).keys())
    rows = [
        (word, arm, more, other[word], float(binomtest(more, more + other[word]).pvalue))
        for arm, own, other in zip(contrast.ends, leads, reversed(leads), strict=True)
        for word, more in own.items()
        if more - other[word] >= max(LEAD * len(contrast.positions), 6)  # under 6, no p reaches 0.05
    ]
    return sorted((row for row in rows if row[-1] <= 0.05), key=lambda row: row[3] - row[2])


def list_arm_words(design: Design, contrast: Contrast) -> str:
    rows, parts = _lopsided(design, contrast), []
    for arm in contrast.ends:
        own = [f"‘{word}’ ({more} pairs to {fewer})" for word, owner, more, fewer, _ in rows if owner == arm]
        if own:
            rest = f" and {len(own) - LISTED} more" if own[LISTED:] else ""
            parts.append(f"The {arm} arm more often has {', '.join(own[:LISTED])}{rest}")
    return ". ".join(parts)


def subject(design: Design) -> pd.DataFrame:
    """The first contrast's first pair, the primary lexicon, and any words that go with one arm."""
    contrast, words = design.contrast(), [probe for probe in design.probes if probe.lexicon == design.primary]
    pair = next(pair for pair in contrast.positions if any(probe.is_scored_in(pair) for probe in words))
    texts = [design.by_arm[pair, arm].own_text for arm in contrast.arms]
    start = max(shared_start(*texts) - (LEAD_IN if design.is_paired else EXCERPT), 0)
    rows = [
        (f"{arm}, 1 of {len(contrast.positions)}", _excerpt(text, start))
        for arm, text in zip(contrast.arms, texts, strict=True)
    ]
    own = ", ".join(probe.word + dagger(probe.echo) for probe in words if probe.is_scored_in(pair))
    more = f" (its own; {len(words):,} words in all)" if words[0].pairs else ""
    rows.append((design.primary, _excerpt(own, 0) + more))
    if design.notes.dropped:
        rows.append(("dropped", dropped(design)))
    if listed := list_arm_words(design, contrast):
        rows.append(("wording", f"{listed}."))
    return pd.DataFrame(rows, columns=["part", "text"])


def _excerpt(text: str, start: int) -> str:
    end = start + EXCERPT
    return ("…" if start else "") + text[start:end] + ("…" if text[end:] else "")
