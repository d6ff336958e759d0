"""Picks one option from each menu, for the least cost within a budget of bytes.

This is the multiple-choice knapsack problem. Dynamic programming solves it with the bytes rounded
up to whole buckets, and what the rounding leaves over is then spent greedily.
"""

from collections.abc import Sequence

import numpy as np

from fastops.checkpoints._containers.tensor import Array

_MOST_CELLS = 1 << 26  # in the table of menus by buckets, a byte each
_MOST_BUCKETS = 1 << 16


def _by_buckets(extras: Sequence[Array], costs: Sequence[Array], spare: int) -> list[int]:
    """Pick an option from each menu by dynamic programming, within `spare` bytes.

    `extras` holds each option's bytes beyond the smallest option of its menu.
    """
    count = min(_MOST_BUCKETS, _MOST_CELLS // len(extras))
    bucket = spare // count + 1
    count = spare // bucket + 1
    widths = [-(-extra // bucket) for extra in extras]
    least = np.zeros(count)  # the least cost of the menus so far, within each number of buckets
    picked = np.zeros((len(extras), count), np.uint8)
    for row, menu_widths, menu_costs in zip(picked, widths, costs, strict=True):
        before, least = least, np.full(count, np.inf)
        for option in np.flatnonzero(menu_widths < count):
            width = menu_widths[option]
            total = before[: count - width] + menu_costs[option]
            row[width:][total < least[width:]] = option
            np.minimum(least[width:], total, out=least[width:])
    picks, left = [], count - 1
    for row, menu_widths in zip(picked[::-1], widths[::-1], strict=True):
        picks.append(int(row[left]))
        left -= int(menu_widths[picks[-1]])
    return picks[::-1]


def allocate(sizes: Sequence[Array], costs: Sequence[Array], budget: int) -> list[int]:
    """The index of an option in each menu. The smallest options must fit the budget together."""
    extras = [menu - menu.min() for menu in sizes]
    spare = budget - sum(int(menu.min()) for menu in sizes)
    picks = _by_buckets(extras, costs, spare)
    spare -= sum(int(menu[pick]) for menu, pick in zip(extras, picks, strict=True))
    while True:
        upgrades = [
            ((costs[i][pick] - costs[i][option]) / more, i, option, int(more))
            for i, pick in enumerate(picks)
            for option, more in enumerate(extras[i] - extras[i][pick])
            if 0 < more <= spare and costs[i][option] < costs[i][pick]
        ]
        if not upgrades:
            return picks
        changed = set()
        for _, i, option, more in sorted(upgrades, reverse=True):
            if more <= spare and i not in changed:
                picks[i], spare = option, spare - more
                changed.add(i)
