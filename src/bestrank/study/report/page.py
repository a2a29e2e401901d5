"""One offline HTML page from executed notebooks, with the code folded away.

A cell stays in its notebook's section unless a tag moves it: `headline` to the first screen (its output
only), `verdict` and `design` before the notebooks, `diagnostics` and `methods` after them. The tag
`paired` keeps a cell out of a report on single prompts.
"""

from collections import defaultdict
from pathlib import Path

import jinja2
import nbformat
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from bestrank.files import write_text

MOVED = ("headline", "verdict", "design", "diagnostics", "methods")
CELLS = """
{%- extends 'classic/base.html.j2' -%}
{% block input_group %}<details><summary>code</summary>{{ super() }}</details>{% endblock %}
{% block stream_stderr %}{% endblock %}
"""


def write_page(
    path: Path,
    notebooks: list[Path],
    title: str,
    subtitle: str,
    notice: str = "",
    after_design: str = "",
    paired: bool = True,
) -> None:
    """`notice` stands above the headline. `after_design` is HTML that ends the design's section."""
    cells = defaultdict(list)
    for notebook in notebooks:
        for cell in nbformat.read(notebook, 4).cells:
            tags = cell.metadata.get("tags", [])
            if not any(tag.endswith("parameters") for tag in tags) and (paired or "paired" not in tags):
                cells[next((tag for tag in tags if tag in MOVED), notebook.stem)].append(cell)

    exporter = HTMLExporter(
        template_name="classic", raw_template=CELLS, exclude_input_prompt=True, exclude_output_prompt=True
    )

    def html(some: list[nbformat.NotebookNode]) -> str:
        numbered = [nbformat.from_dict(cell | {"id": str(index)}) for index, cell in enumerate(some)]
        return exporter.from_notebook_node(nbformat.v4.new_notebook(cells=numbered))[0]

    order = ["verdict", "design", *(notebook.stem for notebook in notebooks), "diagnostics", "methods"]
    sections = [
        (name.replace("_", " "), html(cells[name]) + (after_design if name == "design" else ""))
        for name in order
        if cells[name] or (name == "design" and after_design)
    ]
    exporter.exclude_input = True
    headline = [html([cell]) for cell in cells["headline"] if cell.cell_type == "code"]
    page = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    style = HtmlFormatter().get_style_defs(".highlight")
    write_text(
        path,
        page.render(
            title=title,
            subtitle=subtitle,
            notice=notice,
            headline=headline,
            sections=sections,
            code_style=style,
        ),
    )
