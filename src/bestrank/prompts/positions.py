"""The rules that choose the searched layers and positions."""

from collections.abc import Sequence
from itertools import combinations

from bestrank.errors import InputError
from bestrank.options import Positions
from bestrank.prompts.render import Rendered
from bestrank.prompts.sentences import shared_start


def resolve_layers(rule: str | list[int], n_layers: int) -> list[int]:
    if isinstance(rule, str):
        # The last block's output is the model's own, so no rule lets a lens take credit for it.
        if n_layers == 1:
            raise InputError("grid.layers: this model's one block is its output. To read that, write [0].")
        first = n_layers // 3
        return list(range(n_layers - 1) if rule == "all" else range(first, max(2 * n_layers // 3, first + 1)))
    if rule[-1] >= n_layers:
        raise InputError(f"grid.layers: the model has no layer {rule[-1]}. Choose from 0 to {n_layers - 1}.")
    return rule


def resolve_positions(spec: Positions, *arms: Rendered) -> list[list[int]]:
    """The searched positions of each arm of a pair. Only the rule `all` can give them different numbers."""
    n, place = spec.tokens or 0, arms[0].conversation.place
    if len({tuple(arm.ids) for arm in arms}) < len(arms):
        raise InputError(f"{place}: two arms are identical, token for token. Change one.")
    match spec.rule:
        case "shared_suffix":
            if not (n := _shared_suffix(*arms)):
                raise InputError(
                    f"{place}: the arms share no ending after their difference. End both with the same "
                    "words, or set grid.positions to {last: N}, span, {continuation: N} or all."
                )
            found = [arm.turns[-1][-n:] for arm in arms]
        case "all":
            found = [[position for turn in arm.turns for position in turn if position] for arm in arms]
        case "span":
            found = [[position for position in arm.span if position] for arm in arms]
            if len(set(map(len, found))) > 1:
                sizes = " and ".join(str(len(span)) for span in found)
                raise InputError(f"{place}: the arms' spans have {sizes} tokens. Mark spans of equal size.")
        case "at":
            found = [[position for position in arm.span[-1:] if position] for arm in arms]
        case "before":
            found = [list(range(1, len(arm.ids)))[-1:] for arm in arms]
        case "last":
            if n > (room := min(len(arm.ids) for arm in arms) - 1):
                raise InputError(f"{place}: only {room} tokens follow the first. Lower {{last: {n}}}.")
            found = [list(range(len(arm.ids) - n, len(arm.ids))) for arm in arms]
        case "continuation":
            found = [list(range(len(arm.ids), len(arm.ids) + n)) for arm in arms]
    if not all(found):
        raise InputError(f"{place}: an arm has no position to search after the first. Lengthen it.")
    return found


def while_all_reply(positions: Sequence[list[int]], lengths: Sequence[int]) -> list[list[int]]:
    """If one arm ends its turn early, all are searched only that far. `lengths` include the replies."""
    n = min(length - searched[0] for searched, length in zip(positions, lengths, strict=True))
    return [searched[:n] for searched in positions]


def _shared_suffix(*arms: Rendered) -> int:
    if not all(arm.turns[-1] for arm in arms):
        return 0
    inputs = [arm.ids[: arm.turns[-1][-1] + 1] for arm in arms]
    after_prefix = min(min(len(a), len(b)) - max(shared_start(a, b), 1) for a, b in combinations(inputs, 2))
    return min(shared_start(*map(reversed, inputs)), after_prefix, *(len(arm.turns[-1]) for arm in arms))
