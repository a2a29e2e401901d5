"""Reading the passages that a lens is fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

lazy from datasets import load_dataset

from bestrank.errors import InputError
from bestrank.files import MB, read_text
from bestrank.lens.files import SKIP_FIRST
from bestrank.model import hub
from bestrank.model.source import ModelSource
from bestrank.prompts.tables.records import json_lines

MAX_BYTES = 512 * MB
MAX_PASSAGES = 100_000
DATA_SET_PASSAGES = 100  # by default; a data set may have no end in sight
MIN_TOKENS = SKIP_FIRST + 2  # the skipped positions, one to fit on, and the last
LONGEST_TOKEN = 64  # characters, generously; spares tokenizing a whole book for its first page


@dataclass
class Passage:
    text: str
    ids: list[int]


def read_passages(
    corpus: str, source: ModelSource, max_tokens: int, limit: int | None
) -> tuple[list[Passage], int]:
    """The first `limit` usable passages, cut to `max_tokens`, and how many before them were too short."""
    limit = limit or (DATA_SET_PASSAGES if corpus.startswith("hf:") else None)
    bos, passages, short = source.raw_bos(), [], 0
    for text in filter(str.strip, _texts(corpus)):
        text = text.removeprefix(source.tokenizer.bos_token or "")[: max_tokens * LONGEST_TOKEN]
        ids = ([] if bos is None else [bos]) + source.vocabulary.encode(text)
        if len(ids) >= MIN_TOKENS:
            passages.append(Passage(text, ids[:max_tokens]))
        else:
            short += 1
        if len(passages) == limit:
            break
        if len(passages) + short > MAX_PASSAGES:
            raise InputError(
                f"{corpus}: past the limit of {MAX_PASSAGES:,} passages. Take fewer with --passages."
            )
    if not passages:
        raise InputError(
            f"{corpus}: no passage has {MIN_TOKENS} tokens ({short} are shorter). Put each on one line."
        )
    return passages, short


def corpus_name(corpus: str) -> str:
    """For the lens's record, which is sent to others: without any folder of this machine."""
    if not corpus.startswith("hf:"):
        return Path(corpus).name
    name, *rest = corpus.split(":")[1:]
    return ":".join(["hf", Path(name).resolve().name if Path(name).exists() else name, *rest])


def _texts(corpus: str) -> Iterator[str]:
    if corpus.startswith("hf:"):
        yield from _data_set(*corpus.split(":")[1:4])
    elif (path := Path(corpus)).suffix.lower() in (".jsonl", ".ndjson"):
        rows = json_lines(read_text(path, MAX_BYTES), path)
        yield from (_text_field(row.cells, row.place) for row in rows)
    elif path.suffix.lower() in (".json", ".csv", ".tsv"):
        raise InputError(f"{path}: a corpus is plain text or JSON Lines. Save it as .txt or .jsonl.")
    else:
        yield from read_text(path, MAX_BYTES).split("\n")


def _data_set(name: str, subset: str = "", split: str = "") -> Iterator[str]:
    try:
        with hub.explained(name, "--corpus"):
            rows = load_dataset(name, subset or None, split=split or "train", streaming=True)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"--corpus: cannot read the data set '{name}' ({cause}). Check hf:NAME:SUBSET:SPLIT."
        ) from None
    return (_text_field(row, f"The data set {name}") for row in rows)


def _text_field(row: dict[str, object], place: str) -> str:
    if not isinstance(text := row.get("text"), str):
        raise InputError(f"{place}: has no text field, only {list(row)}. Put each passage under 'text'.")
    return text
