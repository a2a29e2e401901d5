"""The words that may serve as decoys, and the neutral prompts that they are matched on."""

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
MAX_NEUTRAL = 1_000
NEUTRAL_POSITIONS = 12  # the end of each neutral prompt's text; fixed, so no contrast moves another's decoys
POOL_PER_WORD = 5  # with fewer candidates than this for each probe, all decoy lexicons are nearly one


def _read_lines(file: str | None, default: str, folder: Path, limit: int) -> list[str]:
    """The lines of the user's `file`, or else of the shipped one."""
    path = locate(file, folder) if file else Path(__file__).with_name(default)
    lines = list(dict.fromkeys(filter(None, map(str.strip, read_text(path, 4 * MB).split("\n")))))
    if not 0 < len(lines) <= limit:
        raise InputError(f"{path}: has {len(lines):,} lines. Give from 1 to {limit:,}, one entry a line.")
    return lines


def resolve_pool(
    params: Params, folder: Path, vocabulary: Vocabulary, vocab_size: int
) -> dict[str, list[int]]:
    """The pool's words that the probes' own variant rule can score, one for each stem."""
    pool, seen = {}, set()
    for word in _read_lines(params.nulls.pool, "pool.txt", folder, MAX_POOL):
        stem = tuple(stems(word, params.prompts.language)) or (word,)
        if stem not in seen and (ids := vocabulary.variants(word, params.variants)) and max(ids) < vocab_size:
            pool[word] = ids
            seen.add(stem)
    return pool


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
    neutral = []
    for number, text in enumerate(_read_lines(params.nulls.neutral, "neutral.txt", folder, MAX_NEUTRAL), 1):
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
