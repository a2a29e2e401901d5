"""Looking at rank grids cell by cell. This is exploratory: it tests nothing, and writes nothing to a run."""

import os
from dataclasses import dataclass
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from bestrank.errors import InputError
from bestrank.model.extract import extract
from bestrank.model.loading import Model
from bestrank.model.residuals import Residuals
from bestrank.options import Rendering
from bestrank.prompts.conversation import single_turn
from bestrank.prompts.echo import Passage
from bestrank.prompts.probes import Probe
from bestrank.search import cell_ranks
from bestrank.show import ECHO, dagger, paragraph
from bestrank.study.design.model import source_of
from bestrank.study.held import held_model
from bestrank.study.run import Run, open_run

TOP_TOKENS = 5
NOTICE = "Exploratory. What you find here is a hypothesis for a new frozen design, not a result."


@dataclass
class Panel:
    name: str
    residuals: Residuals  # of one prompt, at the positions shown
    searched: list[int]


def explore(run: str | os.PathLike[str] = "") -> widgets.Widget:
    """Pick a pair, a probe and a readout of a finished run (by default, the study's latest)."""
    opened = open_run(run, writable=False)
    contrasts, view = opened.design.contrasts, _View(opened)
    choices = [
        (f"{contrast.name}: {pair}" if len(contrasts) > 1 else pair, (pair, contrast.name))
        for contrast in contrasts
        for pair in contrast.positions
    ]
    pair, probe = (
        widgets.Dropdown(description=opened.design.items[:-1].title(), options=choices),
        widgets.Dropdown(description="Probe"),
    )

    def draw(_: Any = None) -> None:
        wide, searched = (
            opened.around(*pair.value),
            opened.residuals.select(pair=pair.value[0], contrast=pair.value[1]),
        )
        arms = enumerate(wide.labels.arm)
        view.show([Panel(arm, wide.take([n]), searched.prompts[n].positions) for n, arm in arms], probe.value)

    def pick_pair(_: Any = None) -> None:
        scored = [p for p in opened.probes if p.is_scored_in(pair.value[0])]
        kept = probe.value if probe.value in scored else scored[0]
        probe.unobserve(draw, "value")
        probe.options = [(f"{p.lexicon}: {p.word}{dagger(p.echo)}", p) for p in scored]
        probe.value = kept
        probe.observe(draw, "value")
        draw()

    for control, action in ((pair, pick_pair), (probe, draw), (view.readout, draw)):
        control.observe(action, "value")
    pick_pair()
    return view.box(pair, probe)


def peek(run: str | os.PathLike[str], prompt: str, word: str, control: str | None = None) -> widgets.Widget:
    """The same picture for a new prompt and word, with the run's model, lens and layers. Loads the model."""
    opened = open_run(run, writable=False)
    design, spec, source = opened.design, opened.design.params.prompts, source_of(opened.design)
    if not (tokens := source.vocabulary.variants(word, design.params.variants)):
        raise InputError(f"'{word}' is not one token in any form. Choose a synonym.")
    rendering, panels = spec.model_dump(include=set(Rendering.model_fields)), []
    for name, text in {"prompt": prompt, **({"control": control} if control else {})}.items():
        rendered = source.renderer(spec)(single_turn(text, spec, name))
        if not rendered.turns[-1]:
            raise InputError(f"The {name} is empty. Give some text.")
        from_the_text = {"last": len(rendered.ids) - max(rendered.turns[-1][0], 1)}
        model, turns = Model(source, held_model(source)), [{"role": "user", "content": text}]
        residuals = extract(model, [turns], design.layers, from_the_text, **rendering)
        if Passage(text, rendered.ids, spec.language).says([word], tokens):
            name += f" ({ECHO} holds the word)"
        panels.append(Panel(name, residuals, residuals.prompts[0].positions))
    view = _View(opened)

    def draw(_: Any = None) -> None:
        view.show(panels, Probe(lexicon="peek", word=word, ids=tokens))

    view.readout.observe(draw, "value")
    draw()
    return view.box()


class _View:
    """Grids side by side on one scale, with each cell's top tokens shown on pointing at it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.readout = widgets.Dropdown(description="Readout", options=list(run.lenses))
        self.caption, self.figure = widgets.HTML(), go.FigureWidget()

    def box(self, *controls: widgets.Widget) -> widgets.Widget:
        notice = widgets.HTML(f"<b>{NOTICE}</b>")
        return widgets.VBox([notice, widgets.HBox([*controls, self.readout]), self.caption, self.figure])

    def show(self, panels: list[Panel], probe: Probe) -> None:
        figure = make_subplots(
            1,
            len(panels),
            shared_yaxes=True,
            horizontal_spacing=0.03,
            subplot_titles=[_plain(p.name) for p in panels],
        )
        for column, panel in enumerate(panels, 1):
            self._draw(figure, column, panel, probe)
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
        self.caption.value = "".join(
            paragraph(f"{panel.name}: {panel.residuals.prompts[0].own_text}") for panel in panels
        )
        self.figure.data = []
        self.figure.layout = figure.layout
        self.figure.add_traces(figure.data)

    def _draw(self, figure: go.Figure, column: int, panel: Panel, probe: Probe) -> None:
        residuals, lens = panel.residuals, self.run.lenses[self.readout.value]
        layers, (prompt,) = lens.reads(residuals), residuals.prompts
        in_any_arm = probe.model_copy(update={"pairs": None})
        ranks = cell_ranks(residuals, lens, in_any_arm)["rank"].to_numpy().reshape(len(layers), -1)
        tops = [
            residuals.head.scores(lens.transport(residuals.at(layer), layer))
            .topk(TOP_TOKENS)
            .indices.tolist()
            for layer in layers
        ]

        def label(token: int) -> str:
            return _plain(residuals.vocabulary.label(token))

        hover = [
            [
                f"<b>rank {rank:,}</b> at layer {layer}, position {position} ({label(prompt.ids[position])})"
                f"<br>top tokens: {'  '.join(map(label, top))}"
                for position, rank, top in zip(prompt.positions, in_layer, top_in_layer, strict=True)
            ]
            for layer, in_layer, top_in_layer in zip(layers, ranks, tops, strict=True)
        ]
        at = {"row": 1, "col": column}
        figure.add_heatmap(
            z=np.log10(ranks).tolist(),
            x=prompt.positions,
            text=hover,
            hoverinfo="text",
            coloraxis="coloraxis",
            **at,
        )
        searched = np.isin(prompt.positions, panel.searched)
        row, cell = np.unravel_index(np.where(searched, ranks, np.inf).argmin(), ranks.shape)
        star = {"symbol": "star", "size": 14, "color": "white", "line": {"color": "black", "width": 1}}
        figure.add_scatter(
            x=[prompt.positions[cell]], y=[int(row)], mode="markers", marker=star, hoverinfo="skip", **at
        )
        edges = {
            "x0": max(panel.searched[0], prompt.positions[0]) - 0.5,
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
        ticks = [label(prompt.ids[position]) for position in prompt.positions]
        extent = [prompt.positions[0] - 0.5, prompt.positions[-1] + 0.5]
        figure.update_xaxes(
            tickvals=prompt.positions, ticktext=ticks, tickangle=-90, tickfont_size=9, range=extent, **at
        )
        figure.update_yaxes(
            tickvals=list(range(len(layers))), ticktext=layers, range=[-0.5, len(layers) - 0.5], **at
        )


def _plain(text: str) -> str:
    """Plotly reads tags, and typesets what stands between dollar signs."""
    return escape(text, quote=False).replace("$", "&#36;")
