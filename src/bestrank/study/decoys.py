"""A design's decoy lexicons: for each contrast, from the words of the pool that its prompts do not hold."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bestrank.prompts.probes import Probe
from bestrank.stats.decoys import Words, choose_decoys, likeness, main_axis
from bestrank.study.design.frozen import Design

POOL = "pool"  # the lexicon of the candidates
COLUMNS = [
    "contrast",
    "lexicon",
    "decoy",
    "probe",
    "word",
    "probe_baseline",
    "baseline",
    "probe_likeness",
    "likeness",
]


def decoy_lexicons(
    design: Design, of_probes: pd.Series, of_pool: pd.Series, directions: Callable[[list[list[int]]], Any]
) -> pd.DataFrame:
    """`of_probes` and `of_pool` are baselines, by lexicon and probe. `directions` is the head's."""
    nulls, parts = design.params.nulls, []
    if not nulls.decoys:
        return pd.DataFrame(columns=COLUMNS)
    names = np.array(list(design.pool))
    pool = Words(of_pool.loc[POOL].loc[names].to_numpy(), directions(list(design.pool.values())).numpy())
    baselines = of_probes.loc[[(probe.lexicon, probe.word) for probe in design.probes]].to_numpy()
    every = Words(baselines, directions([probe.ids for probe in design.probes]).numpy())
    axis = main_axis(pool)
    pool, every = pool.without(axis), every.without(axis)
    for contrast in design.contrasts:
        fit = np.flatnonzero(~np.isin(names, contrast.unfit_decoys))
        for lexicon in design.params.probes:
            rows = np.flatnonzero([probe.lexicon == lexicon for probe in design.probes])
            probes, own = [design.probes[row] for row in rows], every.take(rows)
            chosen = fit[
                choose_decoys(own, pool.take(fit), nulls.decoys, nulls.seed, [p.pairs for p in probes])
            ]
            decoy, member = np.indices(chosen.shape).reshape(2, -1)
            words, picked = np.array([probe.word for probe in probes]), chosen.ravel()
            alike = np.array([likeness(pool.directions[one]) for one in chosen], dtype=float)
            values = (
                *(contrast.name, lexicon, decoy, words[member], names[picked]),
                *(own.baselines[member], pool.baselines[picked], likeness(own.directions), alike[decoy]),
            )
            parts.append(pd.DataFrame(dict(zip(COLUMNS, values, strict=True))))
    return pd.concat(parts, ignore_index=True)


def stand_ins(design: Design, words: pd.DataFrame) -> tuple[Probe, ...]:
    owners = {(probe.lexicon, probe.word): probe.pairs for probe in design.probes}
    replaced = defaultdict(list)
    for lexicon, probe, word in words[["lexicon", "probe", "word"]].drop_duplicates().to_numpy():
        replaced[word].append(owners.get((lexicon, probe)))

    def pairs(word: str) -> list[str] | None:
        own = [some for some in replaced[word] if some is not None]
        return sorted(set().union(*own)) if len(own) == len(replaced[word]) else None

    return tuple(
        Probe(lexicon=POOL, word=word, ids=ids, pairs=pairs(word))
        for word, ids in design.pool.items()
        if word in replaced
    )
