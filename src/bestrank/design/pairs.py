"""From a table's rows to pairs of conversations, whether it has one row a pair or one row a prompt."""

import re
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from bestrank.design.params import Params, Prompts, tidy
from bestrank.design.tables import Row, read_rows
from bestrank.errors import InputError, refuse, suggest
from bestrank.files import locate

MAX_PROMPTS = 20_000
MAX_CHARACTERS = 1_000_000  # in one prompt
TEXT_COLUMNS = ("prompt", "text", "messages")  # beside an `arm` column

Message = dict[str, str]


@dataclass
class Conversation:
    messages: list[Message]  # ends with a user's turn
    prefill: str = ""
    place: str = field(default="", compare=False)
    trimmed: bool = field(default=False, compare=False)


@dataclass
class Pair:
    id: str
    place: str
    arms: dict[str, Conversation] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)  # the table's other cells

    def words(self, column: str) -> list[str]:
        """A cell's own probe words: a JSON list, or text separated by commas, semicolons or bars."""
        cell = self.columns.get(column, "")
        words = cell if isinstance(cell, list) else re.split("[,;|\n]", str(cell))
        return [word for item in words if (word := str(item).strip())]


def read_pairs(params: Params, folder: Path, problems: list[str]) -> list[Pair]:
    """The usable pairs. What is wrong with the others goes into `problems`."""
    path = locate(params.prompts.file, folder)
    rows = read_rows(path, params.prompts.sheet)
    columns = list(dict.fromkeys(column for row in rows for column in row.cells))
    per_pair = [lexicon.column for lexicon in params.probes.values() if lexicon.column]
    per_pair += [params.analysis.unit] * (params.analysis.unit != "pair")
    long = "arm" in columns and not set(params.arms) <= set(columns)
    texts = [next((c for c in TEXT_COLUMNS if c in columns), "prompt")] if long else params.arms
    needed = ["pair", *texts, *per_pair, *params.prompts.where]
    refuse(
        [f"{path}: no column '{name}'. {suggest(name, columns)}" for name in needed if name not in columns]
    )

    rows = _select(rows, params.prompts.where, path)
    if sum(bool(row.cells.get(column)) for row in rows for column in texts) > MAX_PROMPTS:
        raise InputError(f"{path}: past the limit of {MAX_PROMPTS:,} prompts. Pick some with prompts.where.")

    pairs: dict[str, Pair] = {}
    broken = set()
    for row in rows:
        arms = {tidy(str(row.cells.get("arm", ""))): texts[0]} if long else {arm: arm for arm in texts}
        try:
            _add(row, arms, pairs, per_pair, params.prompts, long)
        except InputError as error:
            problems += error.problems
            broken.add(str(row.cells.get("pair")).strip())
    usable = [pair for pair in pairs.values() if pair.id not in broken]
    return [pair for pair in usable if _is_complete(pair, params, per_pair, problems)]


def _select(rows: list[Row], where: dict[str, list[str]], path: Path) -> list[Row]:
    for column, wanted in where.items():
        present = dict.fromkeys(str(row.cells.get(column, "")) for row in rows)
        absent = [value for value in wanted if value not in present]
        refuse(
            [f"{path}: prompts.where finds no row with {column} '{v}'. {suggest(v, present)}" for v in absent]
        )
        rows = [row for row in rows if str(row.cells.get(column, "")) in wanted]
    return rows


def _add(
    row: Row, arms: dict[str, str], pairs: dict[str, Pair], per_pair: list[str], spec: Prompts, long: bool
) -> None:
    name = row.cells.get("pair", "")
    if not isinstance(name, str) or not (name := name.strip()):
        raise InputError(f"{row.place}: the pair has no id. Fill in the column 'pair'.")
    pair = pairs.setdefault(name, Pair(name, row.place))
    if pair.place != row.place and (not long or arms.keys() & pair.arms.keys()):
        raise InputError(
            f"{row.place}: duplicate pair id '{name}' (see {pair.place}). "
            "Give each pair its own id, or pick one battery with prompts.where."
        )
    for column, value in row.cells.items():
        if column in ("pair", "arm", *arms.values()) or value == "":
            continue
        if pair.columns.setdefault(column, value) != value and column in per_pair:
            raise InputError(f"{row.place}: the arms of pair '{name}' differ in '{column}'. Make them agree.")
    for arm, column in arms.items():
        if (cell := row.cells.get(column, "")) and str(cell).strip():
            pair.arms[arm] = _conversation(cell, row, spec, f"{row.place}, pair '{name}', arm '{arm}'")
            pair.arms[arm].trimmed = column in row.trimmed


def single_turn(text: str, spec: Prompts, place: str) -> Conversation:
    """Text from outside the prompt table, with the params' system prompt and prefill."""
    return _conversation(text, Row(place, {}), spec, place)


def _conversation(cell: Any, row: Row, spec: Prompts, place: str) -> Conversation:
    turns = [{"role": "user", "content": cell}] if isinstance(cell, str) else cell
    if not isinstance(turns, list) or not all(
        isinstance(turn, dict) and isinstance(turn.get("role"), str) and isinstance(turn.get("content"), str)
        for turn in turns
    ):
        raise InputError(f"{place}: expected text, or a list of messages with a role and text content.")
    messages = [{"role": turn["role"].strip().lower(), "content": turn["content"]} for turn in turns]
    if (system := row.cells.get("system") or spec.system) and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": str(system)})
    prefill = str(row.cells.get("prefill") or spec.prefill or "")
    if len(messages) > 1 and messages[-1]["role"] == "assistant":
        prefill = messages.pop()["content"]
    if messages[-1]["role"] != "user":
        raise InputError(f"{place}: end the messages with a user's turn, or with one and then a prefill.")
    if sum(len(message["content"]) for message in messages) + len(prefill) > MAX_CHARACTERS:
        raise InputError(f"{place}: past the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    return Conversation(messages, prefill, place)


def _is_complete(pair: Pair, params: Params, per_pair: list[str], problems: list[str]) -> bool:
    found = [f"has nothing in '{column}'. Fill it in." for column in per_pair if not pair.words(column)]
    if not any(set(arms) <= set(pair.arms) for arms in params.contrasts.values()):
        missing = ", ".join(f"'{arm}'" for arm in params.arms if arm not in pair.arms)
        found.append(f"is missing the arm {missing}. Add the prompt, or name your own arms under contrasts.")
    absent = [arm for arm in params.arms if arm not in pair.arms]
    for stray in pair.arms.keys() - set(params.arms):  # a slip here would quietly shrink one contrast
        if close := get_close_matches(stray, absent, n=1, cutoff=0.8):
            found.append(f"has the arm '{stray}' and lacks '{close[0]}'. Mend the name, or remove the row.")
    problems += [f"{pair.place}: pair '{pair.id}' {problem}" for problem in found]
    return not found
