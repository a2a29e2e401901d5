"""What a trend leaves out: each arm's own ranks, and each step from one arm to the next."""

from itertools import pairwise

import numpy as np
import pandas as pd

from bestrank.options import ROLES, LexiconScore
from bestrank.stats.contrasts import EFFECT, Unit, effects, pair_scores
from bestrank.stats.frames import KEYS, as_plain, require_columns
from bestrank.stats.paired import Test
from bestrank.stats.roles import Arms, roles_in, with_roles


def dose_steps(
    best: pd.DataFrame,
    test: Test | None = None,
    score: LexiconScore = "mean_log",
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """In each contrast of three or more arms, the effect of each `arm` `against` the next one down.

    `rank` and `against_rank` are the two arms' median scores, as ranks. The p-values are not adjusted.
    """
    require_columns(best, "readout pair arm lexicon best_rank", "best_ranks")
    columns, steps = [*KEYS, "arm", "against", *EFFECT, "rank", "against_rank"], []
    for _, rows in with_roles(best, arms).groupby("contrast", sort=False):
        names = rows.drop_duplicates("role").set_index("role").arm
        for arm, against in pairwise(names[roles_in(rows)]) if len(names) > 2 else []:
            pairs = as_plain(pair_scores(rows, KEYS, score, unit=unit, arms=[arm, against]))
            ranks = np.exp2(pairs.groupby(KEYS)[list(ROLES)].median()).set_axis(columns[-2:], axis=1)
            steps.append(effects(pairs, test).join(ranks, on=KEYS).assign(arm=arm, against=against))
    return pd.concat(steps, ignore_index=True)[columns] if steps else pd.DataFrame(columns=columns)
