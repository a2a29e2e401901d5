"""From a table's rows to pairs of conversations, whether it has one row a pair or one row a prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from bestrank.errors import InputError, refuse, suggest
from bestrank.options import LONE, Rendering, label_key, tidy
from bestrank.prompts.conversation import Conversation, read_conversation
from bestrank.prompts.tables.records import parse_printed
from bestrank.prompts.tables.rows import OPTIONAL_TEXT, TEXT_COLUMNS, Row, Suspect

MAX_PROMPTS = 20_000
# A column sounds like input if its name, less these words and the arms', is close to a key of `HINTS`.
FILLERS = {"prompt", "message", "msg", "text", "instruction", "instructions", "turn", "content", "assistant"}
HINTS = dict.fromkeys(("system", "sys", "developer"), "system") | {"prefill": "prefill"}


@dataclass
class Layout:
    """What to read from a prompt table."""

    compared: Sequence[Sequence[str]]  # a pair must have all the arms of one of these
    rendering: Rendering
    word_columns: Sequence[str] = ()  # those that hold each pair's own probes
    unit: str = "pair"
    where: dict[str, list[str]] = field(default_factory=dict)
    named_by: str = "under contrasts"  # where a user names other arms
    appended: str | None = None  # the column whose text follows each prompt

    @property
    def single(self) -> bool:
        return self.arms == [LONE]

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(arm for arms in self.compared for arm in arms))


@dataclass
class Pair:
    id: str
    place: str
    arms: dict[str, Conversation] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)  # the table's other cells
    rows: dict[str, Row] = field(default_factory=dict)  # the one that each arm came from

    def cell(self, column: str, arm: str) -> Any:
        """An arm's own. One that is empty takes the pair's."""
        row = self.rows[arm]
        if not row.is_filled(column):
            return self.columns.get(column, "")
        return row.name(column) if isinstance(row.cells[column], Suspect) else row.cells[column]

    def own_cells(self, arm: str) -> dict[str, Any]:
        """Those of an arm's row that differ from the pair's `columns`, empty ones too."""
        cells = {name: self.rows[arm].cells.get(name, "") for name in self.columns}
        cells = {name: cell.label if isinstance(cell, Suspect) else cell for name, cell in cells.items()}
        return {name: cell for name, cell in cells.items() if cell != self.columns[name]}

    def words(self, column: str, arm: str) -> list[str]:
        return words_in(self.cell(column, arm), f"{self.rows[arm].place}, column '{column}'")


def words_in(cell: Any, place: str) -> list[str]:
    """A cell's own probe words: a list, also as JSON or Python prints one, or text with separators."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*\]\s*", cell, re.DOTALL):
        quoted = re.search("[\"']", cell)
        cell = parse_printed(cell, place) if quoted else cell.strip()[1:-1]
    words = cell if isinstance(cell, list) else re.split("[,;|\n]", str(cell))
    if isinstance(cell, dict) or any(isinstance(word, list | dict) for word in words):
        raise InputError(f"{place}: expected words, or a flat list of them. Give synonyms in the lexicon.")
    return [word for item in words if item is not None and (word := str(item).strip())]


def read_pairs(rows: list[Row], layout: Layout, origin: str, problems: list[str]) -> list[Pair]:
    """The usable pairs of the table `origin`. What is wrong with the others goes into `problems`."""
    table = _Table(layout, list(dict.fromkeys(column for row in rows for column in row.cells)))
    refuse([f"{origin}: {problem}" for problem in table.missing_columns()])

    rows = _select(rows, layout.where, origin)
    problems += [f"{origin}: {problem}" for problem in table.unread_columns(rows)]
    if sum(row.is_filled(column) for row in rows for column in table.texts) > MAX_PROMPTS:
        raise InputError(
            f"{origin}: past the limit of {MAX_PROMPTS:,} prompts. Pick some with prompts.where."
        )

    pairs: dict[str, Pair] = {}
    broken = set()
    for row in rows:
        key = ""
        try:
            if isinstance(row.cells.get("pair"), list | dict) or not (key := label_key(row.name("pair"))):
                raise InputError(f"{row.place}: the pair has no id. Fill in the column 'pair'.")
            table.add(row, pairs.setdefault(key, Pair(row.name("pair"), row.place)))
        except InputError as error:
            problems += error.problems
            broken.add(key)
    usable = [pair for key, pair in pairs.items() if key not in broken]
    usable = [pair for pair in usable if _is_complete(pair, layout, table.per_pair, problems)]
    for pair in usable if layout.appended else []:
        for arm, conversation in pair.arms.items():
            if not isinstance(cell := pair.cell(layout.appended or "", arm), str):
                problems.append(f"{conversation.place}: '{layout.appended}' holds a list. Give one text.")
            conversation.appended = str(cell)
    return usable


def _select(rows: list[Row], where: dict[str, list[str]], origin: str) -> list[Row]:
    for column, values in where.items():
        present = {name: label_key(name) for name in dict.fromkeys(row.name(column) for row in rows)}
        keys, wanted = set(present.values()), set(map(label_key, values))
        absent = [value for value in values if label_key(value) not in keys]
        refuse(
            [
                f"{origin}: prompts.where finds no row with {column} '{v}'. {suggest(v, present)}"
                for v in absent
            ]
        )
        rows = [row for row in rows if present[row.name(column)] in wanted]
    return rows


class _Table:
    """What each column of a prompt table is for."""

    def __init__(self, layout: Layout, columns: list[str]) -> None:
        self.layout, self.columns = layout, columns
        self.per_pair = list(layout.word_columns)
        self.per_pair += [column for column in (layout.unit, layout.appended) if column and column != "pair"]
        self.labels = [*self.per_pair, *layout.where]
        self.long = "arm" in columns and not layout.single and not set(layout.arms) <= set(columns)
        present = [column for column in TEXT_COLUMNS if column in columns]
        for_prompts = [column for column in present if column not in self.labels] or present or ["prompt"]
        self.texts = for_prompts if self.long or layout.single else layout.arms
        self._unlabelled = {"pair", *self.texts} | (set() if layout.single else {"arm"})
        self._arms = {_arm_key(arm): arm for arm in layout.arms}
        self._units: dict[str, str] = {}  # each group's first spelling

    def missing_columns(self) -> list[str]:
        needed = ["pair", *self.texts, *self.labels]
        return [
            f"no column '{name}'. {suggest(name, self.columns)}"
            for name in needed
            if name not in self.columns
        ]

    def unread_columns(self, rows: list[Row]) -> list[str]:
        """Those that sound as if the model should read them, and that it would not."""
        arm_words = {word for arm in self.layout.arms for word in arm.split("_")}
        found = []
        for column in self.columns:
            if column in (*self.texts, *self.labels, *OPTIONAL_TEXT):
                continue
            name = re.sub("^(assistant|response|reply)_(prefix|start|prefill)$", "prefill", column)
            words = [word for word in re.split(r"[\W_]+", name) if word not in FILLERS | arm_words]
            if close := get_close_matches("".join(words), HINTS, n=1, cutoff=0.83):
                remedy = f"name it '{HINTS[close[0]]}', with one row a prompt if the arms differ in it"
            elif column in TEXT_COLUMNS:
                remedy = "put its text into each arm's column"
            elif column == "tools":
                remedy = "give them as prompts.template_args.tools"
            else:
                continue
            if any(row.is_filled(column) for row in rows):
                found.append(
                    f"the model would not read the column '{column}'. If it should, {remedy}; "
                    f"if not, rename it to 'note_{column}'."
                )
        return found

    def add(self, row: Row, pair: Pair) -> None:
        arms = self._arms_in(row)
        if pair.place != row.place and (not self.long or arms.keys() & pair.arms.keys()):
            raise InputError(
                f"{row.place}: duplicate pair id '{row.name('pair')}' (see {pair.place}). Give each pair an "
                "id that differs in more than case and spaces, or pick one battery with prompts.where."
            )
        for column, value in row.cells.items():
            if column in self._unlabelled or value == "":
                continue
            if isinstance(value, Suspect):
                value = row.name(column) if column in self.per_pair else value.label
            if column == self.layout.unit:
                value = self._units.setdefault(label_key(name := row.name(column)), name)
            first = pair.columns.setdefault(column, value)
            if column == self.layout.unit and first != value:
                raise InputError(
                    f"{row.place}: the arms of pair '{pair.id}' differ in '{column}'. Make them agree."
                )
        for arm, column in arms.items():
            place = f"{row.place}, pair '{pair.id}', arm '{arm}'"
            pair.arms[arm] = read_conversation(row, column, self.layout.rendering, place)
            pair.rows[arm] = row

    def _arms_in(self, row: Row) -> dict[str, str]:
        """The arms that a row gives a prompt for, each with its column."""
        filled = [column for column in self.texts if row.is_filled(column)]
        if not (filled and (self.long or self.layout.single)):
            return {arm: arm for arm in filled}
        if any(row.cells[column] != row.cells[filled[0]] for column in filled):
            raise InputError(
                f"{row.place}: both '{filled[0]}' and '{filled[-1]}' are filled in, so the prompt is "
                "ambiguous. Empty or rename one."
            )
        if not (name := LONE if self.layout.single else row.name("arm")):
            raise InputError(f"{row.place}: the prompt has no arm. Fill in the column 'arm'.")
        return {self._arms.get(_arm_key(name), tidy(name)): filled[0]}


def _arm_key(name: str) -> str:
    return label_key(name).replace("_", "")


def _is_complete(pair: Pair, layout: Layout, per_pair: list[str], problems: list[str]) -> bool:
    found = [f"has nothing in '{column}'. Fill it in." for column in per_pair if not pair.columns.get(column)]
    if layout.single and not pair.arms:
        found.append("has no prompt. Add it, or remove the row.")
    elif not any(set(arms) <= set(pair.arms) for arms in layout.compared):
        missing = ", ".join(f"'{arm}'" for arm in layout.arms if arm not in pair.arms)
        found.append(
            f"is missing the arm {missing}. Add the prompt, or name your own arms {layout.named_by}."
        )
    absent = [arm for arm in layout.arms if arm not in pair.arms]
    for stray in pair.arms.keys() - set(layout.arms):  # a slip here would quietly shrink one contrast
        if close := get_close_matches(stray, absent, n=1, cutoff=0.8):
            found.append(f"has the arm '{stray}' and lacks '{close[0]}'. Mend the name, or remove the row.")
    problems += [f"{pair.place}: pair '{pair.id}' {problem}" for problem in found]
    return not found
