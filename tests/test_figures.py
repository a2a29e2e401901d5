"""Every figure, on few pairs and many, with awkward text. A missing glyph or a failed layout is an error."""

import pandas as pd
import pytest
from conftest import HOSTILE
from tiny import PAIRS, POOL, REQUEST

from bestrank.plots import effects as effect_figures
from bestrank.plots import ranks as rank_figures
from bestrank.plots import style
from bestrank.search import examples, nulls, readouts
from bestrank.show import table
from bestrank.stats import contrasts


def all_figures(search):
    design, best = search.design, readouts.best_ranks(search)
    random, words = nulls.random_best_ranks(search), nulls.decoy_lexicons(search)
    effects = contrasts.contrast_table(best, design)
    controls = [
        contrasts.control_effects(ranks, design) for ranks in (random, nulls.decoy_best_ranks(search, words))
    ]
    return {
        "residuals": rank_figures.residual_sizes(examples.residual_norms(search)),
        "heatmaps": rank_figures.heatmaps(examples.pair_grids(search), "jacobian", design),
        "depth": rank_figures.depth_profile(readouts.layer_scores(search), design),
        "probes": rank_figures.probe_ranks(best, design),
        "winners": rank_figures.winning_cells(best, design),
        "chance": rank_figures.chance_curve(best, design),
        "draws": effect_figures.draw_ranks(best, random, design),
        "match": effect_figures.decoy_match(words, design),
        "forest": effect_figures.forest_plot(effects, design),
        "among": effect_figures.among_controls(effects, *controls, design),
        "estimation": effect_figures.estimation_plot(contrasts.pair_scores(best, design), effects, design),
    }


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("pairs", [1, 6, 300])
def test_figures_draw_cleanly(study, pairs):
    many = [(n, f"A {POOL[n % 50]} {n}. {REQUEST}", PAIRS[n % 8][2]) for n in range(pairs - 1)]
    study.pairs([HOSTILE, *many], ("pair", "_$a$", "对照"))
    probes = {"$x$ 危险": ["删除", "$", "death"], "kitchen": ["bread"]}
    search = study.search(
        probes=probes, echo_allowed=["$x$ 危险"], contrasts={"c": ["_$a$", "对照"]}, nulls={"draws": 5}
    )
    figures = all_figures(search)
    for name, figure in figures.items():
        (study.folder / f"{name}.png").write_bytes(style.render(figure, "png"))
    assert sum(len(lines.get_segments()) for lines in figures["estimation"].axes[0].collections[::2]) == pairs
    assert figures["forest"]._repr_html_().startswith("<img")
    assert style.render(figures["heatmaps"], "pdf").startswith(b"%PDF")
    ticks = [label.get_text() for label in figures["probes"].axes[0].get_xticklabels()]
    assert ticks == [style.text("删除†"), "$†", "death", "bread"]
    assert [label.get_text() for label in figures["depth"].axes[0].get_legend().texts] == [
        style.text("_$a$"),
        style.text("对照"),
    ]


def test_a_character_that_no_font_has_is_spelt_out():
    assert style.text("a\n\U00013000") == "a↵<13000>"


def test_a_table_escapes_its_cells_and_marks_echoes():
    html = table(pd.DataFrame({"probe": ["<b>&"], "echo": ["template"]}))
    assert "&lt;b&gt;&amp;†" in html and "<b>" not in html
