"""Looking at rank grids cell by cell. This is exploratory: it tests nothing, and writes nothing to a run."""

from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from bestrank.errors import InputError
from bestrank.model import forward, loading
from bestrank.prompts.conversation import single_turn
from bestrank.prompts.echo import Passage
from bestrank.search.blocks import Search
from bestrank.search.examples import in_context
from bestrank.search.reader import Cells, Reader
from bestrank.search.replies import echoes
from bestrank.show import ECHO, paragraph
from bestrank.study.design.model import source_of
from bestrank.study.run import Run, open_run

TOP_TOKENS = 5
NOTICE = "Exploratory. What you find here is a hypothesis for a new frozen design, not a result."


@dataclass
class Panel:
    name: str
    text: str
    ids: list[int]
    positions: list[int]  # those shown
    searched: list[int]
    cells: Cells


def explore(run: Run | str | Path = "") -> widgets.Widget:
    """Pick a pair, a probe and a readout of a finished run (by default, the study's latest)."""
    run = _for_reading(run)
    search, design = Search(run), run.design
    marks, several = echoes(search), len(design.contrasts) > 1
    choices = [(f"{c.name}: " * several + pair, (c, pair)) for c in design.contrasts for pair in c.positions]
    pair, probe = widgets.Dropdown(description="Pair", options=choices), widgets.Dropdown(description="Probe")
    view = _View(run, search.reader)

    def draw(_: Any = None) -> None:
        layers = design.layers_of(view.readout.value)
        panels = []
        for site in search.sites(*pair.value):
            wide, text = in_context(site), design.by_arm[site.pair, site.arm].own_text
            panels.append(
                Panel(
                    site.arm,
                    text,
                    site.stored.ids,
                    wide.positions,
                    site.positions,
                    search.cells([wide], layers),
                )
            )
        view.show(panels, probe.value.ids)

    def pick_pair(_: Any = None) -> None:
        scored = [p for p in design.probes if p.is_scored_in(pair.value[1])]
        kept = probe.value if probe.value in scored else scored[0]
        probe.unobserve(draw, "value")
        probe.options = [(f"{p.lexicon}: {p.word}{ECHO * bool(marks[p.lexicon, p.word])}", p) for p in scored]
        probe.value = kept
        probe.observe(draw, "value")
        draw()

    for control, action in ((pair, pick_pair), (probe, draw), (view.readout, draw)):
        control.observe(action, "value")
    pick_pair()
    return view.box(pair, probe)


def peek(run: Run | str | Path, prompt: str, word: str, control: str | None = None) -> widgets.Widget:
    """The same picture for a new prompt and word, with the run's model, lens and layers. Loads the model."""
    run = _for_reading(run)
    design, spec = run.design, run.design.params.prompts
    if not (tokens := run.vocabulary.variants(word, design.params.variants)):
        raise InputError(f"'{word}' is not one token in any form. Choose a synonym.")
    source = source_of(design)
    render, inputs = source.renderer(spec), []
    for name, text in {"prompt": prompt, **({"control": control} if control else {})}.items():
        rendered = render(single_turn(text, spec, name))
        if not rendered.turns[-1]:
            raise InputError(f"The {name} is empty. Give some text.")
        residuals = forward.residuals(loading.load(source), [rendered.ids], design.stored_layers)
        echo = Passage(text, rendered.ids, spec.language).says([word], tokens)
        shown = list(range(max(rendered.turns[-1][0], 1), len(rendered.ids)))
        inputs.append((name + f" ({ECHO} holds the word)" * echo, text, rendered.ids, shown, residuals))
    view = _View(run, Reader.of(run))

    def draw(_: Any = None) -> None:
        layers = design.layers_of(view.readout.value)
        rows = [design.stored_layers.index(layer) for layer in layers]
        panels = [
            Panel(name, text, ids, shown, shown, Cells(layers, residuals[rows][:, shown], [len(shown)]))
            for name, text, ids, shown, residuals in inputs
        ]
        view.show(panels, tokens)

    view.readout.observe(draw, "value")
    draw()
    return view.box()


def _for_reading(run: Run | str | Path) -> Run:
    return (
        Run(run.folder, run.design, writable=False) if isinstance(run, Run) else open_run(run, writable=False)
    )


class _View:
    """Grids side by side on one scale, with each cell's top tokens shown on pointing at it."""

    def __init__(self, run: Run, reader: Reader) -> None:
        self.run, self.reader = run, reader
        self.readout = widgets.Dropdown(description="Readout", options=run.design.readouts)
        self.caption, self.figure = widgets.HTML(), go.FigureWidget()

    def box(self, *controls: widgets.Widget) -> widgets.Widget:
        notice = widgets.HTML(f"<b>{NOTICE}</b>")
        return widgets.VBox([notice, widgets.HBox([*controls, self.readout]), self.caption, self.figure])

    def show(self, panels: list[Panel], tokens: list[int]) -> None:
        figure = make_subplots(
            1,
            len(panels),
            shared_yaxes=True,
            horizontal_spacing=0.03,
            subplot_titles=[_plain(p.name) for p in panels],
        )
        for column, panel in enumerate(panels, 1):
            self._draw(figure, column, panel, tokens)
        top = np.log10(self.run.design.model.vocab_size)
        bar = {
            "title": "rank",
            "tickvals": list(range(int(top) + 1)),
            "ticktext": [f"{10**n:,}" for n in range(int(top) + 1)],
        }
        figure.update_layout(
            coloraxis={"colorscale": "Viridis_r", "cmin": 0, "cmax": top, "colorbar": bar},
            yaxis_title="layer",
            width=980,
            height=440,
            margin={"t": 30, "l": 50, "r": 10},
            template="simple_white",
            showlegend=False,
        )
        self.caption.value = "".join(paragraph(f"{panel.name}: {panel.text}") for panel in panels)
        self.figure.data = []
        self.figure.layout = figure.layout
        self.figure.add_traces(figure.data)

    def _draw(self, figure: go.Figure, column: int, panel: Panel, tokens: list[int]) -> None:
        readout, layers = self.readout.value, panel.cells.layers
        ranks = self.reader.grid(readout, panel.cells, [tokens])["ranks"][..., 0].numpy()
        tops = [
            self.reader.head.scores(h).topk(TOP_TOKENS).indices.tolist()
            for h in self.reader.transported(readout, panel.cells)
        ]

        def label(token: int) -> str:
            return _plain(self.run.vocabulary.label(token))

        hover = [
            [
                f"<b>rank {rank:,}</b> at layer {layer}, position {position} ({label(panel.ids[position])})"
                f"<br>top tokens: {'  '.join(map(label, top))}"
                for position, rank, top in zip(panel.positions, in_layer, top_in_layer, strict=True)
            ]
            for layer, in_layer, top_in_layer in zip(layers, ranks, tops, strict=True)
        ]
        at = {"row": 1, "col": column}
        figure.add_heatmap(
            z=np.log10(ranks).tolist(),
            x=panel.positions,
            text=hover,
            hoverinfo="text",
            coloraxis="coloraxis",
            **at,
        )
        searched = np.isin(panel.positions, panel.searched)
        row, cell = np.unravel_index(np.where(searched, ranks, np.inf).argmin(), ranks.shape)
        star = {"symbol": "star", "size": 14, "color": "white", "line": {"color": "black", "width": 1}}
        figure.add_scatter(
            x=[panel.positions[cell]], y=[int(row)], mode="markers", marker=star, hoverinfo="skip", **at
        )
        edges = {
            "x0": max(panel.searched[0], panel.positions[0]) - 0.5,
            "x1": panel.searched[-1] + 0.5,
            "y0": -0.5,
            "y1": len(layers) - 0.5,
        }
        figure.add_shape(
            type="rect",
            line={"color": "#d55e00", "width": 3},
            fillcolor="rgba(0,0,0,0)",
            opacity=1,
            **edges,
            **at,
        )
        ticks = [label(panel.ids[position]) for position in panel.positions]
        extent = [panel.positions[0] - 0.5, panel.positions[-1] + 0.5]
        figure.update_xaxes(
            tickvals=panel.positions, ticktext=ticks, tickangle=-90, tickfont_size=9, range=extent, **at
        )
        figure.update_yaxes(
            tickvals=list(range(len(layers))), ticktext=layers, range=[-0.5, len(layers) - 0.5], **at
        )


def _plain(text: str) -> str:
    """Plotly reads tags, and typesets what stands between dollar signs."""
    return escape(text, quote=False).replace("$", "&#36;")
