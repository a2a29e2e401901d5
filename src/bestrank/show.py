"""Text, tables and pictures that show themselves in a notebook. All that passes through here is escaped."""

import math
from collections.abc import Iterable
from html import escape
from typing import Any

import pandas as pd

__all__ = ["headline", "paragraph", "table", "verdict"]

MAX_ROWS = 60
ECHO = "†"
_PLAIN = "bestrank mathjax_ignore tex2jax_ignore"  # keeps Jupyter from typesetting a prompt's dollar signs


class Html(str):
    def _repr_html_(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return "<HTML>"


def paragraph(text: str) -> Html:
    return Html(f'<p class="{_PLAIN}">{escape(text)}</p>')


def dagger(echo: object) -> str:
    return ECHO if echo else ""


def marked(words: pd.Series, echoes: pd.Series) -> pd.Series:
    return words.astype(str) + echoes.astype(str).map(dagger).astype(str)


def table(
    frame: pd.DataFrame, columns: Iterable[str] | None = None, *, header: bool = True, rows: int = MAX_ROWS
) -> Html:
    """The first `rows` of a frame. A probe that the model's input holds is marked."""
    if frame.empty:
        return paragraph("Nothing to show for this design.")
    notes = []
    if len(frame) > rows:
        notes.append(f"The first {rows} of {len(frame):,} rows; tables/ has them all.")
    frame = frame.head(rows)
    if "echo" in frame and (word := next((c for c in ("without", "probe", "token") if c in frame), None)):
        if (frame.echo != "").any():
            notes.append(f"{ECHO} The model's input holds this word, or one of its tokens.")
        frame = frame.assign(**{word: marked(frame[word], frame.echo)}).drop(columns="echo")
    frame = frame if columns is None else frame[list(columns)]
    if "contrast" in frame and frame.contrast.nunique() == 1 and not notes:
        frame = frame.drop(columns="contrast")
    sides = ["right" if dtype.kind in "iuf" else "left" for dtype in frame.dtypes]

    def row(tag: str, cells: Iterable[str]) -> str:
        style = {"left": "text-align:left;white-space:pre-wrap", "right": "text-align:right"}
        parts = (
            f'<{tag} style="{style[side]}">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    head = row("th", (str(name).replace("_", " ") for name in frame)) if header else ""
    body = "".join(row("td", map(_cell, values)) for values in frame.itertuples(index=False))
    return Html(
        f'<div class="{_PLAIN}"><div style="max-height:34em;overflow:auto"><table><thead>{head}</thead>'
        f"<tbody>{body}</tbody></table></div><small>{' '.join(notes)}</small></div>"
    )


def headline(answers: pd.DataFrame, diagnostics: pd.DataFrame, subject: pd.DataFrame) -> Html:
    """The first screen: the primary contrast's question and headline, what it compares, and its flags."""
    first = answers.iloc[0]
    about = "".join(f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in subject.to_numpy())
    more = answers.contrast.nunique() - 1
    others = (
        f"<p><small>The verdict below has {more} more contrast{'s' * (more > 1)}.</small></p>" if more else ""
    )
    flags = _flags(diagnostics, first.contrast)
    return Html(f'<div class="{_PLAIN} verdict">{_opening(first, "")}<dl>{about}</dl>{flags}{others}</div>')


def verdict(answers: pd.DataFrame, diagnostics: pd.DataFrame) -> Html:
    """Each contrast's question and headline, its answers, and the diagnostics that it tripped."""
    parts = []
    for contrast, rows in answers.groupby("contrast", sort=False):
        first, *others = rows.itertuples()
        name = f"{contrast}: " if answers.contrast.nunique() > 1 else ""
        items = "".join(f"<li><b>{escape(row.question)}</b> {escape(row.answer)}</li>" for row in others)
        parts.append(f"{_opening(first, name)}<ol>{items}</ol>{_flags(diagnostics, contrast)}")
    return Html(f'<div class="{_PLAIN} verdict">{"".join(parts)}</div>')


def _opening(row: Any, name: str) -> str:
    return f'<h3>{escape(name + row.question)}</h3><p class="headline">{escape(row.answer)}</p>'


def _flags(diagnostics: pd.DataFrame, contrast: object) -> str:
    flags = "; ".join(diagnostics.check[diagnostics.flagged & (diagnostics.contrast == contrast)])
    return f"<p><small>Flagged under Diagnostics: {escape(flags.lower())}.</small></p>" if flags else ""


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if not math.isfinite(value):
            return "–" if math.isnan(value) else "∞"
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return "–" if value is pd.NA or value is None else str(value)
