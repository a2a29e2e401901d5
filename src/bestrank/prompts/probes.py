"""Resolving each probe to its tokens, and applying the echo rule."""

from bestrank.errors import InputError, suggest
from bestrank.prompts.echo import Passage
from bestrank.prompts.pairs import Pair
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.study.design.frozen import Probe, Prompt
from bestrank.study.design.params import MAX_PROBES, Params, ProbeSpec, label_key


def resolve_probes(
    params: Params, pairs: list[Pair], vocabulary: Vocabulary, vocab_size: int, problems: list[str]
) -> list[Probe]:
    wanted: list[tuple[str, ProbeSpec, list[str] | None]] = []
    for name, lexicon in params.probes.items():
        owners: dict[str, list[str]] = {}
        for pair in pairs if lexicon.column else []:
            for word in dict.fromkeys(pair.words(lexicon.column or "")):
                owners.setdefault(word, []).append(pair.id)
        wanted += [(name, spec, None) for spec in lexicon.words]
        wanted += [(name, ProbeSpec(word=word), ids) for word, ids in owners.items()]
    if len(wanted) > MAX_PROBES:
        raise InputError(f"probes: past the limit of {MAX_PROBES:,} words. Use fewer.")

    probes: list[Probe] = []
    seen: dict[tuple[object, ...], str] = {}
    for name, spec, own in wanted:
        try:
            ids = _token_ids(spec, params, vocabulary, vocab_size)
            keys = [(name, pair, same) for pair in own or [""] for same in (spec.word, tuple(ids))]
            if twin := next((seen[key] for key in keys if key in seen), None):
                raise InputError(f"'{spec.word}' repeats '{twin}', and would count twice. Remove one.")
            seen |= dict.fromkeys(keys, spec.word)
            probes.append(_labelled(Probe(lexicon=name, word=spec.word, ids=ids, pairs=own), vocabulary))
        except InputError as error:
            problems.append(f"probes.{name}: {error}")

    names = [*params.probes, *(spec.word.casefold() for _, spec, _ in wanted)]
    known = set(map(label_key, names))
    for entry in params.echo_allowed if pairs else []:
        if label_key(entry) not in known:
            problems.append(
                f"echo_allowed: '{entry}' is neither a probe nor a lexicon. {suggest(entry, names)}"
            )
    return probes


def _token_ids(spec: ProbeSpec, params: Params, vocabulary: Vocabulary, vocab_size: int) -> list[int]:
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
    ids = ids or vocabulary.variants(spec.word, params.variants)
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


def mark_echoes(
    params: Params, probes: list[Probe], prompts: list[Prompt], vocabulary: Vocabulary, problems: list[str]
) -> None:
    """Refuse a probe that the researcher's own text says, unless allowed. Mark every other echo."""
    language = params.prompts.language
    own = [Passage(prompt.own_text, prompt.ids, language) for prompt in prompts]
    whole = [Passage(vocabulary.text(prompt.ids), prompt.ids, language) for prompt in prompts]
    allowed = set(map(label_key, params.echo_allowed))
    for probe in probes:
        word, forms, kinds = probe.meant or probe.word, spellings(probe, vocabulary), set()
        for prompt, own_text, whole_text in zip(prompts, own, whole, strict=True):
            if not probe.is_scored_in(prompt.pair):
                continue
            if own_text.says(forms, probe.ids):
                kinds.add("prompt")
                if allowed.isdisjoint(map(label_key, (word, probe.lexicon))):
                    problems.append(
                        f"probes.{probe.lexicon}: '{word}' is an echo of pair '{prompt.pair}', arm "
                        f"'{prompt.arm}'. Reword that prompt, drop the probe, or list it under echo_allowed."
                    )
            elif whole_text.says(forms, probe.ids):
                kinds.add("template")
            elif whole_text.has_token(probe.ids):
                kinds.add("word piece")
        probe.echo = sorted(kinds)
