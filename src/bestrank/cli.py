"""The command line. Its imports are lazy, so that `--help` answers at once."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bestrank.errors import InputError, StageError
from bestrank.terminal import note, say, visible
lazy from bestrank.fit.command import fit_lens
lazy from bestrank.study import execute
lazy from bestrank.study.design.summary import notice
lazy from bestrank.study.papermill import telling_kernels
lazy from bestrank.study.report import check as checking
lazy from bestrank.study.results import Results
lazy from bestrank.study.scheduler import SCHEDULER
lazy from bestrank.study.template import init_study

app = typer.Typer(
    help="Best-rank studies of a language model's residual stream. Start with `bestrank init study`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)

Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread the work over this Dask cluster, such as tcp://host:8786."),
]


@app.command()
def init(folder: Annotated[Path, Argument(metavar="DIR", help="The study's folder, new or not.")]) -> None:
    """Start a study from the template: notebooks, example params and an environment. Overwrites nothing."""
    written, kept = init_study(folder)
    for name in kept:
        say(f"Kept your own {name}")
    say(f"Wrote {len(written)} files to {folder}. In that folder, try: bestrank run params/default.yaml")


@app.command()
def check(
    params: Annotated[Path, Argument(help="A params file, such as params/default.yaml.")],
    everything: Annotated[
        bool, Option("--all", help="Show each prompt, probe and problem, in place of a few examples.")
    ] = False,
) -> None:
    """Summarise the design, its flags and its cost, or list every problem. Loads no weights."""
    checking.check(params, everything=everything)


@app.command()
def run(
    params: Annotated[Path, Argument(help="A params file; or a run's folder, to continue that run.")],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where a new run's folder goes. Default: the study's outputs/."),
    ] = None,
    until: Annotated[
        str | None, Option(metavar="STAGE", help="Stop after this notebook, such as extract or 03.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    """Freeze the design, execute the notebooks and write the report.

    Finished work is never repeated, so the same command continues an interrupted run. The five notebooks
    are the study's own copies in notebooks/, or else the template's; the command lists them.
    """
    results = execute.run(params, out=out, until=until, scheduler=scheduler)
    if not isinstance(results, Results):
        again = shlex.quote(str(results.folder))
        say(f"Stopped after {until}. To continue, on any machine: bestrank run {again}")
        return
    for row in results.verdict.itertuples() if "verdict" in results.tables else []:
        say(f"\n{visible(row.question)}\n  {visible(row.answer)}")
    if results.own_notebooks:
        say(f"\n{notice(results.own_notebooks)}")
    say(f"\nReport: {results.report}")


@app.command()
def fit(
    model: Annotated[str, Argument(help="A Hub id, or a model's folder.")],
    corpus: Annotated[
        str,
        Option(
            metavar="FILE",
            help="A text file with one passage a line; JSON Lines with a text field; "
            "or a Hub data set as `hf:NAME`, `hf:NAME:SUBSET` or `hf:NAME:SUBSET:SPLIT`.",
        ),
    ],
    out: Annotated[Path, Option(metavar="LENS", help="The lens file to write. Its report goes beside it.")],
    layers: Annotated[
        str | None, Option(help="Such as 10-19 (both ends count) or 4,8,12. Default: all but the last.")
    ] = None,
    max_tokens: Annotated[int, Option(help="Use this many tokens of each passage, at most.")] = 128,
    passages: Annotated[
        int | None, Option(min=1, help="Stop after this many. Default: a file's all, a data set's 100.")
    ] = None,
    held_out: Annotated[
        str | None, Option(metavar="FILE", help="Other text, for the report. Default: a shipped sample.")
    ] = None,
    revision: Annotated[str, Option(help="The model's branch, tag or commit.")] = "main",
    dtype: Annotated[str, Option(help="float32, bfloat16 or float16.")] = "float32",
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Let the model run code of its own.")
    ] = False,
    scheduler: Scheduler = None,
) -> None:
    """Fit a Jacobian lens and write a report on it. The same command continues an interrupted fit."""
    spec = {
        "name": model,
        "revision": revision,
        "dtype": dtype,
        "device": device,
        "trust_remote_code": trust_remote_code,
    }
    with telling_kernels(SCHEDULER, scheduler):
        say(
            fit_lens(
                spec, corpus, out, layers=layers, max_tokens=max_tokens, passages=passages, held_out=held_out
            )
        )


def main() -> None:
    """Exit with 2 for a mistake in the input, 1 for any other failure, and 130 when interrupted."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # a shell starts its background jobs deaf to the first
        signal.signal(stop, signal.default_int_handler)  # unwinds, and so stops the kernel
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a terminal may lack ×
    try:
        app()
    except InputError as error:
        note(str(error))
        sys.exit(2)
    except (StageError, OSError) as error:
        note(f"{error}\nFinished work is saved, and the same command continues from it.")
        sys.exit(1)
