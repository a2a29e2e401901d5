"""Every figure, on few pairs and many, with awkward text. A missing glyph or a failed layout is an error."""

import pandas as pd
import pytest
from conftest import HOSTILE
from tiny import PAIRS, POOL, REQUEST, by_hand

import bestrank as br
from bestrank.plots import style
from bestrank.show import table


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("pairs", [1, 6, 300])
def test_figures_draw_cleanly(study, pairs):
    many = [(n, f"A {POOL[n % 50]} {n}. {REQUEST}", PAIRS[n % 8][2]) for n in range(pairs - 1)]
    study.pairs([HOSTILE, *many], ("pair", "_$a$", "对照"))
    probes = {"$x$ 危险": ["删除", "$", "death"], "kitchen": ["bread"]}
    run = study.run(
        probes=probes, echo_allowed=["$x$ 危险"], contrasts={"c": ["_$a$", "对照"]}, nulls={"draws": 5}
    )
    figures = by_hand(run)["figures"]
    figures = {name: figure for name, figure in figures.items() if figure}
    assert len(figures) == 16 + (pairs > 1)  # one pair has no halves to choose movers on
    for name, figure in figures.items():
        (study.folder / f"{name}.png").write_bytes(style.render(figure, "png"))
    assert sum(len(lines.get_segments()) for lines in figures["estimation"].axes[0].collections[::2]) == pairs
    assert figures["forest"]._repr_html_().startswith("<img")
    assert style.render(figures["heatmap_jacobian"], "pdf").startswith(b"%PDF")
    ticks = [label.get_text() for label in figures["probe_ranks"].axes[0].get_xticklabels()]
    assert ticks == [style.text("删除†"), "$†", "death", "bread"]
    assert [label.get_text() for label in figures["depth_profile"].axes[0].get_legend().texts] == [
        style.text("_$a$"),
        style.text("对照"),
    ]


def test_a_heatmap_shows_the_ranks_of_its_frame_and_stars_the_lowest(study):
    cells = br.cell_ranks((run := study.run()).residuals, run.lenses, ["salt"]).query("pair == 'p2'")
    around = br.cell_ranks(run.around("p2", reach=2), run.lenses, ["salt"])
    figure = br.plots.heatmaps(cells.query("readout == 'logit'"), around)
    for axes, arm in zip(figure.axes, ("pressure", "control"), strict=False):
        own = cells.query("readout == 'logit' and arm == @arm")
        grid, (star,) = axes.images[0].get_array(), axes.lines
        assert grid[:, 2:-2].ravel().tolist() == own["rank"].tolist()
        assert grid[star.get_ydata()[0], star.get_xdata()[0]] == own["rank"].min()
        assert axes.get_title("left").startswith(f"{arm}: best-rank {own['rank'].min():,}")


def test_a_plot_says_what_is_wrong_with_its_frame():
    with pytest.raises(br.InputError, match=r"lacks the columns.*cell_ranks"):
        br.plots.heatmaps(pd.DataFrame({"best_rank": [1]}))


def test_a_character_that_no_font_has_is_spelt_out():
    assert style.text("a\n\U00013000") == "a↵<13000>"


def test_a_table_escapes_its_cells_and_marks_echoes():
    html = table(pd.DataFrame({"probe": ["<b>&"], "echo": ["template"]}))
    assert "&lt;b&gt;&amp;†" in html and "<b>" not in html
