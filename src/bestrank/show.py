"""Text, tables and pictures that show themselves in a notebook. All that passes through here is escaped."""

import math
from collections.abc import Iterable
from html import escape

import pandas as pd

__all__ = ["paragraph", "table", "verdict"]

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
    if "echo" in frame and (word := "without" if "without" in frame else "probe") in frame:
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


def verdict(answers: pd.DataFrame, diagnostics: pd.DataFrame) -> Html:
    """Each contrast's question and headline, its four answers, and the diagnostics that it tripped."""
    parts = []
    for contrast, rows in answers.groupby("contrast", sort=False):
        first, *others = rows.itertuples()
        name = f"{contrast}: " if answers.contrast.nunique() > 1 else ""
        items = "".join(f"<li><b>{escape(row.question)}</b> {escape(row.answer)}</li>" for row in others)
        flags = "; ".join(diagnostics.check[diagnostics.flagged & (diagnostics.contrast == contrast)])
        note = f"<p><small>Flagged under Diagnostics: {escape(flags.lower())}.</small></p>" if flags else ""
        parts.append(
            f"<h3>{escape(name + first.question)}</h3>"
            f'<p class="headline">{escape(first.answer)}</p><ol>{items}</ol>{note}'
        )
    if len(parts) > 1:
        parts.append(
            "<p><small>Each contrast is its own family of tests; none is adjusted for another.</small></p>"
        )
    return Html(f'<div class="{_PLAIN} verdict">{"".join(parts)}</div>')


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if not math.isfinite(value):
            return "–" if math.isnan(value) else "∞"
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return "–" if value is pd.NA or value is None else str(value)
