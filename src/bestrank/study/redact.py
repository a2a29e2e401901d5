"""Taking this machine's folders out of an executed notebook, which is made to be sent to others."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from nbformat import NotebookNode


def redact(notebook: NotebookNode, path: Path, private: Iterable[Path]) -> None:
    """`path` is where the notebook will be kept. `private` are folders that it may have printed."""
    record = notebook.metadata.papermill
    record.input_path = record.output_path = path.name
    # Relative to the notebook, its parameter still leads to the right file, here or wherever both are sent.
    record.parameters = {
        name: Path(os.path.relpath(value, path.resolve().parent)).as_posix()
        for name, value in record.parameters.items()
    }
    folders = _pattern(private)
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            lines = (f"{name} = {json.dumps(value)}\n" for name, value in record.parameters.items())
            cell.source = "# Parameters\n" + "".join(lines)
        # Prints, warnings and tracebacks. Tables and figures hold the researcher's text, and are left.
        for output in cell.get("outputs", []):
            for part, key in ((output, "text"), (output, "evalue"), (output.get("data", {}), "text/plain")):
                if key in part:
                    part[key] = folders.sub("…", part[key])
            if "traceback" in output:
                output.traceback = [folders.sub("…", line) for line in output.traceback]


def _pattern(private: Iterable[Path]) -> re.Pattern[str]:
    home = Path.home()
    installed = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2])
    given = (*private, *installed, Path.cwd(), Path(tempfile.gettempdir()), home)
    folders = {form for folder in given for form in (folder.absolute(), folder.resolve()) if form.name}
    folders |= {"~" / f.relative_to(home) for f in folders if home in f.parents}  # as IPython prints them
    spellings = {text for folder in folders for text in (str(folder), folder.as_posix())}
    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.compile(rf"(?:{longest_first})(?![\w-])")
