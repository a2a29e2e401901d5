"""The study template: the notebooks, the example params and the environment."""

import json
import shutil
from importlib.metadata import distribution
from pathlib import Path

from bestrank.errors import InputError
from bestrank.files import replacing, write_text
from bestrank.study.layout import TEMPLATE

README = """\
# A best-rank study

```sh
jupyter lab start.ipynb              # from a few pairs to a picture and a verdict
bestrank check params/default.yaml   # what would be searched, in seconds
bestrank run params/default.yaml     # writes outputs/<name>-<hash>/report.html
```

To ask your own question, copy `params/default.yaml`, point it at your prompts and change the probes.
The numbered notebooks in `notebooks/` hold the method: edit them, or add one such as `06_mine.ipynb`.
`conda env create -f environment.yml` builds an environment for this study.
"""


def init_study(folder: Path) -> tuple[list[Path], list[Path]]:
    """Write the template into `folder`. Returns the files written, and those kept because they exist."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file. Name a folder, new or not.")
    environment = (TEMPLATE / "environment.yml").read_text(encoding="utf-8")
    files: dict[Path, Path | str] = {
        path.relative_to(TEMPLATE): path
        for part in ("notebooks", "params")
        for path in sorted((TEMPLATE / part).glob("[!.]*"))
        if path.is_file()
    }
    files |= {
        Path("start.ipynb"): TEMPLATE / "start.ipynb",
        Path("README.md"): README,
        Path("environment.yml"): environment.replace("--editable .", json.dumps(_own_requirement())),
        Path(".gitignore"): "outputs/*\n!outputs/.gitkeep\n.ipynb_checkpoints/\n",
        Path("outputs/.gitkeep"): "",
    }
    written: list[Path] = []
    kept: list[Path] = []
    for name, source in files.items():
        target = folder / name
        if target.exists() or target.is_symlink():
            kept.append(name)
            continue
        if isinstance(source, str):
            write_text(target, source)
        else:
            with replacing(target) as scratch:
                shutil.copyfile(source, scratch)
        written.append(name)
    return written, kept


def _own_requirement() -> str:
    """What pip installed this bestrank from. Its bare name would ask an index for someone else's package."""
    origin = json.loads(distribution("bestrank").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"bestrank @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"bestrank @ {origin['url']}" if origin else "./path/to/bestrank"
