"""The words that may serve as decoys, and the neutral prompts that they are matched on."""

import unicodedata
from collections import Counter
from pathlib import Path

from bestrank.errors import InputError
from bestrank.files import MB, locate, read_text
from bestrank.prompts.conversation import single_turn
from bestrank.prompts.echo import Passage, stems
from bestrank.prompts.probes import Probe, spellings
from bestrank.prompts.render import Renderer
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.study.design.frozen import Neutral, Prompt
from bestrank.study.design.params import Params

MAX_POOL = 20_000
OWN_POOL = 8_000  # of the tokenizer's words; with fewer, closely related decoys come from too few topics
MAX_NEUTRAL = 1_000
NEUTRAL_POSITIONS = 12  # the end of each neutral prompt's text; fixed, so no contrast moves another's decoys
POOL_PER_WORD = 5  # with fewer candidates than this for each probe, all decoy lexicons are nearly one


def _read_lines(path: Path, limit: int) -> list[str]:
    lines = list(dict.fromkeys(filter(None, map(str.strip, read_text(path, 4 * MB).split("\n")))))
    if not 0 < len(lines) <= limit:
        raise InputError(f"{path}: has {len(lines):,} lines. Give from 1 to {limit:,}, one entry a line.")
    return lines


def resolve_pool(
    params: Params, folder: Path, probes: list[Probe], vocabulary: Vocabulary, vocab_size: int
) -> dict[str, list[int]]:
    """The user's words or else the tokenizer's that the variant rule can score, one for each stem."""
    language, file = params.prompts.language, params.nulls.pool
    words = (
        _read_lines(locate(file, folder), MAX_POOL) if file else _whole_words(vocabulary, probes, language)
    )
    pool, seen = {}, set()
    for word in words:
        stem = _stem(word, language)
        if stem not in seen and (ids := vocabulary.variants(word, params.variants)) and max(ids) < vocab_size:
            pool[word] = ids
            seen.add(stem)
        if not file and len(pool) == OWN_POOL:
            break
    return pool


def _whole_words(vocabulary: Vocabulary, probes: list[Probe], language: str) -> list[str]:
    """Those in the probes' scripts come first. One that begins another stem's word may be only a piece."""
    stem = {word: _stem(word, language) for word in vocabulary.words()}
    pieces = {word[:n] for word in stem for n in range(len(word)) if stem.get(word[:n]) != stem[word]}
    scripts = {_script(probe.word) for probe in probes}
    return sorted(
        (word for word in stem if word not in pieces), key=lambda word: _script(word) not in scripts
    )


def _stem(word: str, language: str) -> tuple[str, ...]:
    return tuple(stems(word, language)) or (word,)


def _script(word: str) -> str:
    return unicodedata.name(word[0], "?").split()[0]


def unfit_decoys(
    pool: dict[str, list[int]],
    probes: list[Probe],
    prompts: list[Prompt],
    vocabulary: Vocabulary,
    language: str,
) -> list[str]:
    """The pool's words that are probes, or that echo anything in `prompts`, the template included."""
    texts = [vocabulary.text(prompt.ids) for prompt in prompts] + [prompt.own_text for prompt in prompts]
    texts += [spelling for probe in probes for spelling in spellings(probe, vocabulary)]
    ids = {token for item in (*prompts, *probes) for token in item.ids}  # type: ignore[attr-defined]
    taken = Passage("\n".join(texts), ids, language)
    return [word for word, tokens in pool.items() if taken.has_token(tokens) or taken.says([word], tokens)]


def resolve_neutral(params: Params, folder: Path, render: Renderer) -> list[Neutral]:
    neutral, file = [], params.nulls.neutral
    path = locate(file, folder) if file else Path(__file__).with_name("neutral.txt")
    for number, text in enumerate(_read_lines(path, MAX_NEUTRAL), 1):
        place = f"nulls.neutral: prompt {number} of the decoys' neutral text (this key can name your own)"
        rendered = render(single_turn(text, params.prompts, place))
        if not (positions := [p for p in rendered.turns[-1] if p][-NEUTRAL_POSITIONS:]):
            raise InputError(f"{place}: too short to search. Give whole sentences.")
        neutral.append(Neutral(ids=rendered.ids[: positions[-1] + 1], positions=positions))
    return neutral


def require_enough(available: int, probes: list[Probe]) -> None:
    sizes = Counter((probe.lexicon, pair) for probe in probes for pair in probe.pairs or [""])
    if available < (needed := POOL_PER_WORD * max(sizes.values(), default=0)):
        raise InputError(
            f"nulls.decoys: only {available} words of the pool are single tokens and free of echoes, and "
            f"{needed} are needed. Give your own word list as nulls.pool, or set nulls.decoys: 0."
        )
