"""Checks for the artefacts that best-rank studies are prone to. A flag asks for a look; it is not a test."""

from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bestrank.prompts.marks import has_marks
from bestrank.stats.chance import expected_min_rank
from bestrank.study.design.frozen import Contrast, Design
from bestrank.study.report.wording import list_arm_words

MOST = 0.5  # the share of prompts, or pairs, above which one thing counts as dominating
CROWDED_FLOOR = 0.1  # the share of best-ranks at 1 above which differences are being squeezed

Finding = tuple[str, bool, str]  # the check, whether it is flagged, and what was seen


def diagnose(best: pd.DataFrame, design: Design) -> pd.DataFrame:
    """For each contrast, under the primary readout and lexicon."""
    lexicons = best.contrast.astype(str).map(design.primaries)
    primary = best[(best.readout == design.lenses[0]) & (best.lexicon == lexicons)]
    rows = [
        (contrast.name, *finding)
        for contrast in design.contrasts
        for finding in _findings(primary[primary.contrast == contrast.name], design, contrast)
    ]
    return pd.DataFrame(rows, columns=["contrast", "check", "flagged", "finding"])


def _findings(best: pd.DataFrame, design: Design, contrast: Contrast) -> Iterator[Finding]:
    yield from of_the_prompts(design, contrast)
    if design.is_paired:
        yield floor(best)
        yield _sizes(best)
    if design.lens:
        yield _unfitted(contrast, design.lens.skip_first)
        provenance = design.lens.provenance
        yield "Lens and model", provenance.startswith("unverified"), f"The lens is {provenance}."
    echoes = best[best.echo != ""].drop_duplicates("probe")
    listed = "; ".join(f"{row.probe} ({row.echo})" for row in echoes.itertuples())
    yield (
        "Echoes",
        bool(listed),
        f"The input holds these probes: {listed}." if listed else "The input holds no probe.",
    )
    yield _chance(best, design.model.vocab_size)


def of_the_prompts(design: Design, contrast: Contrast) -> Iterator[Finding]:
    """Those that need no ranks, and so can be mended before a run."""
    prompts = [[design.by_arm[pair, arm] for arm in contrast.ends] for pair in contrast.positions]
    if design.is_paired:
        listed = list_arm_words(design, contrast)
        yield "Words of one arm", bool(listed), f"{listed or 'No word is far commoner in one arm'}."
        yield lengths([[len(prompt.ids) for prompt in both] for both in prompts], contrast.ends)
        yield substitutions([[prompt.own_text for prompt in both] for both in prompts])
    if design.params.grid.positions.rule == "span" and (
        left := [both[0].pair for both in prompts if any(has_marks(prompt.own_text) for prompt in both)]
    ):
        finding = (
            f"In {len(left)} {design.items}, such as ‘{left[0]}’, an earlier turn also has [[brackets]]. "
            "The model reads them as text. To search there, take the marks off the last user turn."
        )
        yield "Marks left as text", True, finding
    own = {pair for p in design.probes if p.lexicon == design.primaries[contrast.name] for pair in p.arms}
    if differing := len(own.intersection(contrast.positions)):
        finding = (
            f"In {differing} of {len(prompts)} pairs the arms are scored on different words. Some words "
            "always rank better than others, so that alone gives a paired effect: read it against the decoys."
        )
        yield "Each arm has its own words", True, finding
    is_chosen = design.params.grid.positions.rule in ("at", "before")  # often a space, on purpose
    if (wordless := design.notes.wordless.get(contrast.name)) and not is_chosen:
        finding = (
            f"In {len(wordless)} of {len(prompts)} {design.items}, such as ‘{wordless[0]}’, only punctuation "
            "or white space is searched. To read more than that, widen grid.positions"
            f"{', or end both arms with the same sentence' if design.is_paired else ''}."
        )
        yield "No word is searched", True, finding


def _dominates(count: int, total: int) -> bool:
    return bool(count >= 3 and count > MOST * total)


def floor(best: pd.DataFrame) -> Finding:
    at_one = best.best_rank == 1
    both = int((at_one.groupby([best.pair, best.probe]).sum() >= 2).sum())
    finding = (
        f"{at_one.sum()} of {len(best)} best-ranks are 1; in {both} cases a word is at the floor in two arms."
    )
    return "Ranks at the floor", bool(both or at_one.mean() > CROWDED_FLOOR), finding


def lengths(tokens: list[list[int]], arms: tuple[str, str]) -> Finding:
    gaps = np.subtract(*np.transpose(tokens))
    longer, shorter = int((gaps > 0).sum()), int((gaps < 0).sum())
    lopsided = max(longer, shorter) > MOST * len(gaps) and binomtest(longer, longer + shorter).pvalue <= 0.05
    finding = (
        f"The {arms[0]} prompt is longer in {longer} of {len(gaps)} pairs and shorter in {shorter}; "
        f"the median gap is {np.median(gaps):+g} tokens."
    )
    return "One arm is longer", bool(lopsided), finding


def substitutions(texts: list[list[str]]) -> Finding:
    edits: Counter[tuple[str, str]] = Counter()
    for a, b in ([text.split() for text in both] for both in texts):
        changes = (op for op in SequenceMatcher(None, a, b).get_opcodes() if op[0] != "equal")
        edits.update(dict.fromkeys(((" ".join(a[i:j]), " ".join(b[k:m])) for _, i, j, k, m in changes), 1))
    (old, new), count = edits.most_common(1)[0] if edits else (("", ""), 0)
    finding = f"{count} of {len(texts)} pairs set ‘{old[:60]}’ against ‘{new[:60]}’."
    if flagged := _dominates(count, len(texts)):
        finding += " They may be one manipulation repeated: consider analysis.unit."
    return "One substitution", flagged, finding if count > 1 else "No two pairs make the same substitution."


def _sizes(best: pd.DataFrame) -> Finding:
    unequal = int((best.groupby("pair").n_cells.nunique() > 1).sum())
    finding = f"The arms' searches differ in size in {unequal} of {best.pair.nunique()} pairs."
    return "Unequal searches", bool(unequal), finding


def _unfitted(contrast: Contrast, skip_first: int) -> Finding:
    positions = np.concatenate([searched for both in contrast.positions.values() for searched in both])
    early = int((positions < skip_first).sum())
    finding = (
        f"{early} of {len(positions)} searched positions lie under {skip_first}, "
        "which the lens's fit left out."
    )
    return "Unfitted positions", bool(early), finding


def _chance(best: pd.DataFrame, vocab_size: int) -> Finding:
    cells = int(best.n_cells.median())
    medians = " and ".join(
        f"{rank:,.0f} ({arm})" for arm, rank in best.groupby("arm", sort=False).best_rank.median().items()
    )
    finding = (
        f"The median best-ranks are {medians}. The best of {cells:,} independent random ranks would average "
        f"{expected_min_rank(vocab_size, cells):,.0f}; real cells are dependent, so this is only a yardstick."
    )
    return "Against chance", False, finding
