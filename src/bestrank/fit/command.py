"""`bestrank fit`: average the passages' Jacobians, saving after each, then write the lens and its report."""

import re
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
lazy from transformer_lens.tools.analysis import JacobianLens

from bestrank.errors import InputError
from bestrank.files import digest, file_digest, locked, remove_partials, replacing
from bestrank.fit.checkpoint import Checkpoint, require_same_fit
from bestrank.fit.corpus import MIN_TOKENS, Passage, corpus_name, read_passages
from bestrank.fit.passage import passage_jacobians
from bestrank.fit.quality import held_out_agreement
from bestrank.lens.files import FORMAT, SKIP_FIRST, read_lens
from bestrank.model.fidelity import require_faithful
from bestrank.model.source import ModelSource
from bestrank.options import ModelSpec
from bestrank.study import held
from bestrank.study.layout import TEMPLATE
from bestrank.study.papermill import read_notebook, run_notebook
from bestrank.study.report.page import write_page
from bestrank.study.scheduler import open_workers
from bestrank.study.upgrade import require_upgraded
from bestrank.terminal import progress

HELD_OUT_PASSAGES = 32
NOTEBOOK = Path("notebooks/fit_report.ipynb")


def fit_lens(
    model: dict[str, Any],
    corpus: str,
    out: Path,
    *,
    layers: str | None = None,
    max_tokens: int = 128,
    passages: int | None = None,
    held_out: str | None = None,
) -> str:
    """`model` has the keys of a params file's model section. Returns a summary for the terminal."""
    try:
        source = ModelSource.find(ModelSpec.model_validate(model), Path.cwd())
    except ValidationError as error:
        raise InputError(*(f"--{e['loc'][0]}: {e['msg']}. See --help." for e in error.errors())) from None
    _notebook()  # refused before the long fit, if at all
    facts = source.facts()
    require_faithful(source)
    wanted = parse_layers(layers, facts.n_layers)
    if not MIN_TOKENS <= max_tokens <= (facts.context or max_tokens):
        raise InputError(
            f"--max-tokens: choose from {MIN_TOKENS} up to the model's context, {facts.context}."
        )
    if out.is_dir():
        raise InputError(f"--out: {out} is a folder. Name a file, such as {out / 'lens.pt'}.")
    used, short = read_passages(corpus, source, max_tokens, passages)
    texts = [passage.text for passage in used]
    unseen, _ = read_passages(
        held_out or str(Path(__file__).with_name("held_out.txt")), source, max_tokens, HELD_OUT_PASSAGES
    )
    if not (unseen := [passage for passage in unseen if passage.text not in texts]):
        raise InputError("--held-out: all of its passages are in the corpus. Give other text.")

    weights = source.fingerprint()
    metadata = {
        "bestrank_format": FORMAT,
        "model_name": facts.name,
        "hub_commit": source.commit,
        "weights_fingerprint": weights.values,
        "named_fingerprint": weights.named,
        "setup_sha256": digest([*map(file_digest, source.setup_files()), facts.tokenizer, facts.own_code]),
        "estimator": "standard",
        "corpus": corpus_name(corpus),
        "corpus_sha256": digest(texts),
        "too_short": short,
        "layers": wanted,
        "target_layer": facts.n_layers - 1,
        "max_seq_len": max_tokens,
        "skip_first_positions": SKIP_FIRST,
        "fit_dtype": source.spec.dtype,
    }
    report = out.with_name(f"{out.name}.html")
    with locked(out.with_name(f".{out.name}.lock")):
        remove_partials(out.parent, out.name)
        checkpoint = out.with_name(f"{out.name}.checkpoint")
        if out.exists():
            require_same_fit(read_lens(out).metadata, metadata, out)
        else:
            _fit(source, used, unseen, Checkpoint.open(checkpoint, metadata), checkpoint, out)
            checkpoint.unlink()
        _write_report(out, report)
    return f"Fitted on {len(used)} passages; {short} were too short to use.\nLens: {out}\nReport: {report}"


def parse_layers(text: str | None, n_layers: int) -> list[int]:
    """The last block needs no fit, since its Jacobian is the identity."""
    found: set[int] = set()
    for part in (text or f"0-{n_layers - 1}").split(","):
        ends = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if not ends or not int(ends[1]) <= int(ends[2] or ends[1]) < n_layers:
            raise InputError(f"--layers: '{part}' is not a layer or a rising range within 0-{n_layers - 1}.")
        found |= set(range(int(ends[1]), int(ends[2] or ends[1]) + 1)) - {n_layers - 1}
    if not found:
        raise InputError("--layers: the last layer's Jacobian is the identity. Name an earlier one.")
    return sorted(found)


def _fit(
    source: ModelSource,
    used: list[Passage],
    unseen: list[Passage],
    state: Checkpoint,
    checkpoint: Path,
    out: Path,
) -> None:
    with open_workers(out) as workers:
        jobs = ((passage_jacobians, (passage, state.metadata["layers"])) for passage in used[state.n_done :])
        with progress("passages", len(used), state.n_done) as bar:
            for jacobians, fast in workers.map(held.apply, jobs, source):
                state.add(jacobians, fast)
                state.save(checkpoint)
                bar.update()
        mean = state.mean()
        (agreement,) = workers.map(held.apply, [(held_out_agreement, (unseen, mean))], source)
    held.unload()
    quality = {
        "changes": state.changes,
        "halves_cosine": state.halves_cosine(),
        "held_out": agreement,
        "held_out_passages": len(unseen),
        "fast_passages": state.n_fast,
    }
    width = len(next(iter(mean.values())))
    lens = JacobianLens(
        mean, n_prompts=state.n_done, d_model=width, metadata=state.metadata | {"quality": quality}
    )
    with replacing(out) as scratch, scratch.open("wb") as file:
        lens.save(file, dtype=torch.float32)  # its default, float16, turns 1e5 into infinity


def _notebook() -> Path:
    path = NOTEBOOK.resolve() if NOTEBOOK.is_file() else TEMPLATE / NOTEBOOK  # a study's own copy comes first
    require_upgraded(read_notebook(path), path)
    return path


def _write_report(lens: Path, report: Path) -> None:
    notebook = _notebook()
    executed = lens.with_name(f"{lens.name}.ipynb")
    run_notebook(notebook, executed, "lens", lens, cwd=notebook.parent)
    write_page(report, [executed], title=lens.name, subtitle="The report of a Jacobian lens's fit")
