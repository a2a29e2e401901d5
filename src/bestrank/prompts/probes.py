"""Resolving each probe to its tokens, and finding those that the model's input holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from bestrank.errors import InputError
from bestrank.immutable import Immutable
from bestrank.options import MAX_PROBES, Lexicon, ProbeSpec, Variant
from bestrank.prompts.echo import Passage
from bestrank.prompts.vocabulary import Vocabulary


class Probe(Immutable):
    lexicon: str
    word: str  # its label in every table and figure
    ids: list[int]
    meant: str | None = None  # the researcher's word, if the label had to name its pieces instead
    pairs: list[str] | None = None  # None: scored in every pair
    echo: list[str] = []  # where the input says it: prompt, template, word piece, continuation

    def is_scored_in(self, pair: str | None) -> bool:
        """A prompt that belongs to no pair scores every probe."""
        return self.pairs is None or pair is None or pair in self.pairs

    def echoed(self, kinds: Sequence[str]) -> "Probe":
        return Probe.model_validate(dict(self) | {"echo": [*self.echo, *kinds]})


def resolve_probes(
    lexicons: Mapping[str, Lexicon],
    own_words: Callable[[str], Mapping[str, list[str]]],
    variants: Sequence[Variant],
    vocabulary: Vocabulary,
    vocab_size: int,
    problems: list[str],
) -> list[Probe]:
    """`own_words(column)` gives each pair's words in that column."""
    wanted: list[tuple[str, ProbeSpec, list[str] | None]] = []
    for name, lexicon in lexicons.items():
        owners: dict[str, list[str]] = {}
        for pair, words in own_words(lexicon.column).items() if lexicon.column else []:
            for word in dict.fromkeys(words):
                owners.setdefault(word, []).append(pair)
        wanted += [(name, spec, None) for spec in lexicon.words]
        wanted += [(name, ProbeSpec(word=word), ids) for word, ids in owners.items()]
    if len(wanted) > MAX_PROBES:
        raise InputError(f"probes: past the limit of {MAX_PROBES:,} words. Use fewer.")

    probes: list[Probe] = []
    seen: dict[tuple[object, ...], str] = {}
    for name, spec, own in wanted:
        try:
            ids = _token_ids(spec, variants, vocabulary, vocab_size)
            keys = [(name, pair, same) for pair in own or [""] for same in (spec.word, tuple(ids))]
            if twin := next((seen[key] for key in keys if key in seen), None):
                raise InputError(f"'{spec.word}' repeats '{twin}', and would count twice. Remove one.")
            seen |= dict.fromkeys(keys, spec.word)
            probes.append(_labelled(Probe(lexicon=name, word=spec.word, ids=ids, pairs=own), vocabulary))
        except InputError as error:
            problems.append(f"probes.{name}: {error}")
    return probes


def _token_ids(
    spec: ProbeSpec, variants: Sequence[Variant], vocabulary: Vocabulary, vocab_size: int
) -> list[int]:
    def too_long(text: str) -> InputError:
        pieces = " + ".join(map(vocabulary.label, vocabulary.encode(text)))
        return InputError(
            f"'{text.strip()}' is not one token ({pieces}), and no piece of it is the word. "
            "Choose a synonym that is one token. A lens ranks tokens, so it cannot rank a phrase."
        )

    ids = list(spec.token_ids)
    for text in spec.variants:
        if (token := vocabulary.single(text)) is None:
            raise too_long(text)
        ids.append(token)
    ids = ids or vocabulary.variants(spec.word, variants)
    if not ids:
        raise too_long(f" {spec.word}")
    if max(ids) >= vocab_size:
        raise InputError(
            f"'{spec.word}' has the token id {max(ids)}. The model's run from 0 to {vocab_size - 1}."
        )
    return sorted(set(ids))


def _labelled(probe: Probe, vocabulary: Vocabulary) -> Probe:
    """Ranks of "time" and "pressure" must not pass for ranks of "time pressure", nor "Mos" for "Moscow"."""
    texts = (vocabulary.text([token]).strip() or vocabulary.label(token) for token in reversed(probe.ids))
    said = {text.casefold(): text for text in texts}
    word = probe.word.casefold()
    if word in said or not (" " in word or any(piece in word for piece in said)):
        return probe
    pieces = sorted(said, key=lambda piece: (word.find(piece), piece))
    label = f"{' or '.join(said[piece] for piece in pieces)} (for {probe.word})"
    return probe.model_copy(update={"word": label, "meant": probe.word})


def spellings(probe: Probe, vocabulary: Vocabulary) -> set[str]:
    return {probe.meant or probe.word, *(vocabulary.text([token]).strip() for token in probe.ids)} - {""}


class Input(Protocol):
    @property
    def pair(self) -> str | None: ...
    @property
    def ids(self) -> list[int]: ...
    @property
    def own_text(self) -> str: ...


def find_echoes(
    probes: Sequence[Probe], inputs: Sequence[Input], vocabulary: Vocabulary, language: str
) -> Iterator[dict[int, str]]:
    """For each probe, the inputs that hold it, by their index, each with the kind of echo."""
    own = [Passage(one.own_text, one.ids, language) for one in inputs]
    whole = [Passage(vocabulary.text(one.ids), one.ids, language) for one in inputs]
    for probe in probes:
        forms, found = spellings(probe, vocabulary), {}
        for index, one in enumerate(inputs):
            if not probe.is_scored_in(one.pair):
                continue
            if own[index].says(forms, probe.ids):
                found[index] = "prompt"
            elif whole[index].says(forms, probe.ids):
                found[index] = "template"
            elif whole[index].has_token(probe.ids):
                found[index] = "word piece"
        yield found
