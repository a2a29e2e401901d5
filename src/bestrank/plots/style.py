"""One style for every figure: colour-blind-safe, with log-rank axes, and users' text drawn as it is."""

import base64
import io
import math
from collections.abc import Callable, Collection, Iterable
from functools import cache, wraps
from html import escape
from itertools import cycle
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.text import Text

from bestrank.show import Html
from bestrank.terminal import visible

BLUE, ORANGE, GREEN, RED, PURPLE = sns.color_palette("colorblind")[:5]
GREY, INK = (0.62, 0.62, 0.62), (0.13, 0.13, 0.13)
OTHER_COLOURS = [ORANGE, *sns.color_palette("colorblind")[5:7], *sns.color_palette("colorblind")[8:]]
RANK_COLOURS = "viridis_r"
WIDTH = 7.2  # inches: a journal's two columns

WIDE_SCRIPT_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "Microsoft YaHei",
    "Arial Unicode MS",
)


@cache
def _fonts() -> list[str]:
    installed = font_manager.get_font_names()
    return ["DejaVu Sans", *[name for name in WIDE_SCRIPT_FONTS if name in installed][:1]]


@cache
def _settings() -> dict[Any, Any]:
    return dict(sns.axes_style("ticks")) | {
        "font.family": _fonts(),
        "font.size": 8.5,
        "axes.titlesize": 8.5,
        "figure.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,  # a token may be a dollar sign
        "text.usetex": False,
    }


def styled[**P, F](draw: Callable[P, F]) -> Callable[P, F]:
    """Draw in our style, leaving matplotlib's global settings alone."""

    @wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> F:
        with mpl.rc_context(_settings()):
            return draw(*args, **kwargs)

    return in_style


class _Shown(Figure):
    """Shows itself in a notebook, without pyplot."""

    def _repr_html_(self) -> str:
        return picture(self)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with mpl.rc_context(_settings()):
            # Journals ask for TrueType (42), but Chinese and Japanese fonts embed only as outlines (3).
            written = set("".join(label.get_text() for label in self.findobj(Text))) - {"\n"}
            mpl.rcParams["pdf.fonttype"] = 42 if all(_has(_fonts()[0], c) for c in written) else 3
            super().savefig(*arguments, **options)


def canvas(
    title: str, height: float, rows: int = 1, columns: int = 1, **options: Any
) -> tuple[Figure, list[Axes]]:
    figure = _Shown(figsize=(WIDTH, height), layout="constrained")
    figure.suptitle(text(title, 100))
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def render(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=200, metadata={"CreationDate": None} if kind == "pdf" else None)
    return buffer.getvalue()


def picture(figure: Figure, png: bytes | None = None) -> Html:
    """Show a figure in a notebook. `png` spares rendering it again."""
    source = f"data:image/png;base64,{base64.b64encode(png or render(figure, 'png')).decode()}"
    size = f"width:{figure.get_figwidth() * 105:.0f}px;max-width:100%"
    return Html(f'<img src="{source}" alt="{escape(figure.get_suptitle())}" style="{size}">')


def layer_colours(figure: Figure, layers: Collection[int]) -> Callable[..., Any]:
    """A colour for each layer, with its key added to the figure."""
    key = ScalarMappable(
        Normalize(min(layers) - 0.5, max(layers) + 0.5), sns.color_palette("crest", as_cmap=True)
    )
    figure.colorbar(key, ax=figure.axes, label="layer", ticks=ticker.MaxNLocator(integer=True, min_n_ticks=1))
    return key.to_rgba


def readout_colours(readouts: Iterable[str]) -> dict[str, Any]:
    """The usual readouts have one colour in every figure."""
    usual, others = {"jacobian": GREEN, "logit": PURPLE, "output": GREY}, cycle(OTHER_COLOURS)
    return {readout: usual.get(readout) or next(others) for readout in dict.fromkeys(readouts)}


def whole_ticks(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))


def text(words: object, longest: int = 28) -> str:
    """Short, on one line, and with a code point in place of any character that no installed font has."""
    shown = visible(str(words))
    shown = shown if len(shown) <= longest else shown[: longest - 1] + "…"
    if shown.startswith("_"):  # a legend would hide it
        shown = "\u200b" + shown
    return "".join(c if any(_has(font, c) for font in _fonts()) else f"<{ord(c):X}>" for c in shown)


@cache
def _has(font: str, character: str) -> bool:
    return bool(font_manager.get_font(font_manager.findfont(font)).get_char_index(ord(character)))


def log_ticks(axis: Axis, suffix: str = "") -> None:
    """Plain numbers on a log axis, as many as its range has room for."""
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high / low)
    steps = (1,) if decades > 2.5 else (1, 2, 5) if decades > 0.9 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(
        ticker.LogLocator(subs=steps) if decades > 0.45 else ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
    )
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") + suffix)


def rank_axis(axes: Axes, label: str) -> None:
    """A log y axis, with the best ranks at the top."""
    axes.set(yscale="log", ylabel=label)
    low, high = sorted(axes.get_ylim())
    axes.set_ylim(max(high, 2 * low), max(low, 0.85))
    log_ticks(axes.yaxis)


def ratio_axis(axes: Axes, along: str, label: str) -> None:
    """A log axis of ratios, with a line at no difference."""
    (axes.axvline if along == "x" else axes.axhline)(1, color=INK, lw=0.7, zorder=0)
    axes.set(**{f"{along}scale": "log", f"{along}label": label})
    low, high = getattr(axes, f"get_{along}lim")()
    axes.set(**{f"{along}lim": (min(low, 0.93), max(high, 1.07))})
    log_ticks(getattr(axes, f"{along}axis"), "×")
