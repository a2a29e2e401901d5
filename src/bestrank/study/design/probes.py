"""A design's probes: which prompts score them, and the rules that a study adds to a search's."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache

from bestrank.errors import noting, suggest
from bestrank.options import label_key
from bestrank.prompts.pairs import Pair
from bestrank.prompts.probes import Dropped, OwnWords, Probe, ProbeResolver, find_echoes
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.study.design.frozen import Prompt
from bestrank.study.design.params import Params


def freeze_probes(
    params: Params, pairs: list[Pair], vocabulary: Vocabulary, vocab_size: int, problems: list[str]
) -> tuple[list[Pair], list[Probe], list[Dropped]]:
    """Also the pairs that have a word left to score."""

    @cache
    def own_words(column: str) -> OwnWords:
        found: dict[tuple[str, str], list[str]] = {}
        for pair in pairs:
            with noting(problems):
                found |= {(pair.id, arm): pair.words(column, arm) for arm in params.compared(pair.arms)}
        problems.extend(
            f"probes: pair '{pair}' has no word in '{column}'. Fill it in."
            for (pair, _), words in found.items()
            if not words
        )
        return found

    resolve = ProbeResolver(vocabulary, vocab_size, params.variants, params.unscorable)
    probes = resolve(params.probes, own_words)
    problems += resolve.problems
    if pairs:
        problems += _unknown_echoes(params, own_words)
    if params.analysis.lexicon_score == "min":
        problems += _unequal_lists(params, pairs, probes)
    if all(probe.pairs for probe in probes) and not problems:
        scored = {pair for probe in probes for pair in probe.pairs or []}
        pairs = [pair for pair in pairs if pair.id in scored]
    return pairs, probes, resolve.dropped


def _unequal_lists(params: Params, pairs: list[Pair], probes: list[Probe]) -> list[str]:
    """The least of more words' ranks is a larger search."""
    sizes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for probe in probes:
        for pair, arms in probe.arms.items():
            sizes[probe.lexicon, pair].update(arms)
    compared = {pair.id: params.compared(pair.arms) for pair in pairs}
    return [
        f"probes.{lexicon}: the arms of pair '{pair}' have different numbers of words, which makes their "
        "searches unequal under lexicon_score: min. Give each as many, or use mean_log."
        for (lexicon, pair), counts in sizes.items()
        if len({counts[arm] for arm in compared[pair]}) > 1
    ]


def _unknown_echoes(params: Params, own_words: Callable[[str], OwnWords]) -> list[str]:
    names = list(params.probes)
    for lexicon in params.probes.values():
        names += [spec.word.casefold() for spec in lexicon.words]
        if lexicon.column:
            names += [word.casefold() for words in own_words(lexicon.column).values() for word in words]
    known = set(map(label_key, names))
    return [
        f"echo_allowed: '{entry}' is neither a probe nor a lexicon. {suggest(entry, dict.fromkeys(names))}"
        for entry in params.echo_allowed
        if label_key(entry) not in known
    ]


def with_echoes(
    params: Params, probes: list[Probe], prompts: list[Prompt], vocabulary: Vocabulary, problems: list[str]
) -> list[Probe]:
    """Refuse a probe that the researcher's own text says, unless allowed. Mark every other echo."""
    allowed, marked = set(map(label_key, params.echo_allowed)), []
    echoes = find_echoes(probes, prompts, vocabulary, params.prompts.language)
    for probe, found in zip(probes, echoes, strict=True):
        word = probe.meant or probe.word
        if allowed.isdisjoint(map(label_key, (word, probe.lexicon))):
            problems += [
                f"probes.{probe.lexicon}: '{word}' is an echo of {_named(prompts[index], params)}. "
                "Reword that prompt, drop the probe, or list it under echo_allowed."
                for index, kind in found.items()
                if kind == "prompt"
            ]
        marked.append(probe.echoed(sorted(set(found.values()))))
    return marked


def _named(prompt: Prompt, params: Params) -> str:
    return f"pair '{prompt.pair}', arm '{prompt.arm}'" if params.contrasts else f"prompt '{prompt.pair}'"
