"""Resolving each probe to its tokens, and finding those that the model's input holds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Literal, Protocol

from bestrank.errors import InputError
from bestrank.immutable import Immutable
from bestrank.options import MAX_PROBES, Lexicon, ProbeSpec, Unscorable, Variant
from bestrank.prompts.echo import Passage
from bestrank.prompts.vocabulary import Vocabulary


class Probe(Immutable):
    lexicon: str
    word: str  # its label in every table and figure
    ids: list[int]
    meant: str | None = None  # the researcher's word, if the label had to name its pieces instead
    pairs: list[str] | None = None  # None: scored in every pair
    arms: dict[str, list[str]] = {}  # for the pairs in which only some arms have it, those arms
    echo: list[str] = []  # where the input says it: prompt, template, word piece, continuation

    def is_scored_in(self, pair: str | None, arm: str | None = None) -> bool:
        """In this arm of the pair, or in any. A prompt that belongs to no pair scores every probe."""
        if self.pairs is None or pair is None:
            return True
        return pair in self.pairs and self.has_arm(pair, arm)

    def has_arm(self, pair: str, arm: str | None) -> bool:
        """Given that `pair` is one of its own."""
        return arm is None or arm in self.arms.get(pair, [arm])

    def echoed(self, kinds: Sequence[str]) -> Probe:
        return Probe.model_validate(dict(self) | {"echo": [*self.echo, *kinds]})


class Dropped(Immutable):
    lexicon: str
    kind: Literal["word", "synonym", "pair"]
    name: str
    why: str


OwnWords = Mapping[tuple[str, str], list[str]]  # by pair and arm


class ProbeResolver:
    """Turns lexicons into probes. Meanwhile it collects `problems`, and what it has `dropped`."""

    def __init__(
        self, vocabulary: Vocabulary, vocab_size: int, variants: Sequence[Variant], unscorable: Unscorable
    ) -> None:
        self.vocabulary, self.vocab_size, self.variants, self.unscorable = (
            vocabulary,
            vocab_size,
            variants,
            unscorable,
        )
        self.problems: list[str] = []
        self.dropped: list[Dropped] = []

    def __call__(self, lexicons: Mapping[str, Lexicon], own_words: Callable[[str], OwnWords]) -> list[Probe]:
        """`own_words(column)` gives each prompt's words in that column."""
        own = {
            name: own_words(lexicon.column) if lexicon.column else {} for name, lexicon in lexicons.items()
        }
        words = {name: dict.fromkeys(chain.from_iterable(cells.values())) for name, cells in own.items()}
        if sum(len(lexicon.words) + len(words[name]) for name, lexicon in lexicons.items()) > MAX_PROBES:
            raise InputError(f"probes: past the limit of {MAX_PROBES:,} words. Use fewer.")

        probes = []
        for name, lexicon in lexicons.items():
            specs = [*lexicon.words, *(ProbeSpec(word=word) for word in words[name])]
            found = self._scorable(name, specs, lexicon.synonyms)
            if lexicon.column:  # a spec may have normalised its word
                found = self._owned(name, dict(zip(words[name], found, strict=True)), own[name])
            kept = [probe for probe in found if probe]
            if specs and not kept and not self.problems:
                self.problems.append(
                    f"probes.{name}: no word is left, since none is one token. Choose others."
                )
            self._require_distinct(kept)
            probes += [_labelled(probe, self.vocabulary) for probe in kept]
        return probes

    def _scorable(
        self, lexicon: str, specs: list[ProbeSpec], synonyms: Mapping[str, list[str]]
    ) -> list[Probe | None]:
        by_word = {word.casefold(): others for word, others in synonyms.items()}
        found: list[Probe | None] = []
        for spec in specs:
            try:
                ids = self._token_ids(lexicon, spec, [*spec.synonyms, *by_word.get(spec.word.casefold(), [])])
            except InputError as error:
                self.problems.append(f"probes.{lexicon}: {error}")
                ids = []
            found.append(Probe(lexicon=lexicon, word=spec.word, ids=ids) if ids else None)
        return found

    def _token_ids(self, lexicon: str, spec: ProbeSpec, synonyms: list[str]) -> list[int]:
        """Those of the word and its synonyms. A word that is dropped has none."""
        vocabulary, ids = self.vocabulary, list(spec.token_ids)
        for text in spec.variants:
            if (token := vocabulary.single(text)) is None:
                raise self._too_long(text)
            ids.append(token)
        forms = {spec.word: ids or vocabulary.variants(spec.word, self.variants)}
        forms |= {word: vocabulary.variants(word, self.variants) for word in synonyms if word != spec.word}
        if not (ids := sorted(set(chain.from_iterable(forms.values())))):
            if self.unscorable == "refuse":
                raise self._too_long(f" {spec.word}", " To leave out such words, set unscorable to drop.")
            why = f"is not one token ({self._pieces(f' {spec.word}')})"
            self.dropped.append(Dropped(lexicon=lexicon, kind="word", name=spec.word, why=why))
            return []
        if ids[-1] >= self.vocab_size:
            raise InputError(
                f"'{spec.word}' has the token id {ids[-1]}. The model's run from 0 to {self.vocab_size - 1}."
            )
        why = f"is not one token, so ‘{spec.word}’ counts through {', '.join(filter(forms.get, forms))}"
        self.dropped += [
            Dropped(lexicon=lexicon, kind="synonym", name=w, why=why) for w in forms if not forms[w]
        ]
        return ids

    def _pieces(self, text: str) -> str:
        return " + ".join(map(self.vocabulary.label, self.vocabulary.encode(text)))

    def _too_long(self, text: str, more: str = "") -> InputError:
        return InputError(
            f"'{text.strip()}' is not one token ({self._pieces(text)}), and no piece of it is the word. "
            f"Choose a synonym that is one token. A lens ranks tokens, so it cannot rank a phrase.{more}"
        )

    def _owned(self, lexicon: str, probes: dict[str, Probe | None], own: OwnWords) -> list[Probe | None]:
        """Each with the prompts that score it. A pair leaves the lexicon if any arm has no word left."""
        left_out = dict.fromkeys(pair for (pair, _), words in own.items() if not any(map(probes.get, words)))
        self.dropped += [
            Dropped(lexicon=lexicon, kind="pair", name=p, why="has no word left") for p in left_out
        ]
        n_arms = Counter(pair for pair, _ in own)
        owners: dict[str, dict[str, list[str]]] = {word: {} for word in probes}
        for (pair, arm), words in own.items():
            for word in dict.fromkeys(words) if pair not in left_out else []:
                owners[word].setdefault(pair, []).append(arm)
        return [
            Probe(
                lexicon=lexicon,
                word=probe.word,
                ids=probe.ids,
                pairs=list(owners[word]),
                arms={pair: arms for pair, arms in owners[word].items() if len(arms) < n_arms[pair]},
            )
            for word, probe in probes.items()
            if probe and owners[word]
        ]

    def _require_distinct(self, probes: list[Probe]) -> None:
        earlier: dict[object, list[Probe]] = defaultdict(list)
        for probe in probes:
            for same in (probe.word, tuple(probe.ids)):
                if twin := next((other for other in earlier[same] if _meet(probe, other)), None):
                    self.problems.append(
                        f"probes.{probe.lexicon}: '{probe.word}' repeats '{twin.word}', and would count "
                        "twice. Remove one."
                    )
                earlier[same].append(probe)


def _meet(a: Probe, b: Probe) -> bool:
    """Whether some prompt scores both of these probes of one lexicon."""
    shared = set(a.pairs or [""]) & set(b.pairs or [""])
    return any(p not in a.arms or any(b.is_scored_in(p, arm) for arm in a.arms[p]) for p in shared)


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
    def arm(self) -> str | None: ...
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
            if not probe.is_scored_in(one.pair, one.arm):
                continue
            if own[index].says(forms, probe.ids):
                found[index] = "prompt"
            elif whole[index].says(forms, probe.ids):
                found[index] = "template"
            elif whole[index].has_token(probe.ids):
                found[index] = "word piece"
        yield found
