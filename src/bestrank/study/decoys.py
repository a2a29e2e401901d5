"""A design's decoy lexicons: for each contrast, from the words of the pool that its prompts do not hold."""

import numpy as np
import pandas as pd

from bestrank.stats.controls import choose_decoys
from bestrank.study.design.frozen import Design

POOL = "pool"  # the lexicon of the candidates
COLUMNS = ["contrast", "lexicon", "decoy", "probe", "word", "probe_baseline", "baseline"]


def decoy_lexicons(design: Design, of_probes: pd.Series, of_pool: pd.Series) -> pd.DataFrame:
    """Both arguments are baselines, by lexicon and probe."""
    nulls, parts = design.params.nulls, []
    if not nulls.decoys:
        return pd.DataFrame(columns=COLUMNS)
    pool = pd.Series(of_pool.loc[[(POOL, word) for word in design.pool]].to_numpy(), list(design.pool))
    for contrast in design.contrasts:
        fit = pool.drop(contrast.unfit_decoys)
        for lexicon in design.params.probes:
            probes = [probe for probe in design.probes if probe.lexicon == lexicon]
            own = of_probes.loc[[(lexicon, probe.word) for probe in probes]].to_numpy()
            chosen = choose_decoys(own, fit.to_numpy(), nulls.decoys, nulls.seed, [p.pairs for p in probes])
            decoy, member = np.indices(chosen.shape).reshape(2, -1)
            words, picked = np.array([probe.word for probe in probes]), fit.iloc[chosen.ravel()]
            values = (contrast.name, lexicon, decoy, words[member], picked.index, own[member], picked.values)
            parts.append(pd.DataFrame(dict(zip(COLUMNS, values, strict=True))))
    return pd.concat(parts, ignore_index=True)
