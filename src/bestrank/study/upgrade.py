"""What version 0.1.0 left in studies and runs: notebooks that import modules which have since gone."""

import re
from pathlib import Path

from nbformat import NotebookNode

from bestrank.errors import InputError
from bestrank.files import digest

GONE = re.compile(
    r"^\s*(?:from|import) (bestrank\.(?:report|runs|design)\b|bestrank\.search\.\w+)", re.MULTILINE
)
RELEASED = (
    "a7521750a29d31c0",
    "8cef5dad5071e0f9",
    "94d784535acd9c3f",
    "1b890d7bfb95916b",
    "ea4ecd5d11b6c132",
)


def is_as_released(notebook: NotebookNode) -> bool:
    """Whether it is one of that version's five, unedited. Today's then does its work."""
    cells = [cell.source for cell in notebook.cells if "parameters" not in cell.metadata.get("tags", [])]
    return digest(cells).startswith(RELEASED)


def require_upgraded(notebook: NotebookNode, path: Path) -> None:
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    if gone := GONE.search(code):
        folder = path.parent
        renew = f", run `bestrank init {folder.parent}` for new copies" if folder.name == "notebooks" else ""
        raise InputError(
            f"{path}: was written for bestrank 0.1.0, and imports {gone[1]}, which is gone.",
            f"To upgrade, move the old notebooks out of {folder}{renew}, and make any edits of yours again "
            "(see the changelog). Your runs are untouched.",
        )
