"""Finding the largest variant that fits, with as few conversions as can prove it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinykiln.apps.zoo.families import Variant
from tinykiln.linking import Budget, Limits

Measure = Callable[[Variant], Budget]


class _Excess(NamedTuple):
    """Which limits a variant seems to exceed."""

    flash: bool
    ram_or_time: bool


def largest(
    variants: Sequence[Variant],
    limits: Limits,
    estimate: Measure,
    confirm: Measure,
    *,
    climb: bool = True,
) -> Variant | None:
    """`variants` rise in size. Only `confirm`, which is slow, can accept one.

    Each confirmation shows how far off the estimates are, and the search goes on with that
    correction. Without `climb` it stops at the first that fits.
    """
    estimated = cache(estimate)
    most_flash = None if limits.flash is None else limits.flash + limits.external_flash
    # The weights alone rule out the variants from this index up.
    count = bisect_left(variants, True, key=lambda each: _over(each.blueprint.weights, most_flash))
    # Those below `low` are known to fit, and those from `high` up are known not to.
    low = 0
    high = count
    # What to add to an estimate of flash, of RAM and of cycles.
    correction = np.zeros(3, np.int64)

    def excess(index: int) -> _Excess:
        if not low <= index < high:
            return _Excess(flash=index >= high, ram_or_time=False)
        budget = estimated(variants[index])
        flash, ram, cycles = (_costs(budget) + correction).tolist()
        return _Excess(
            flash=_over(flash, most_flash) or budget.external_flash.excess > 0,
            ram_or_time=_over(ram, budget.ram.limit) or _over(cycles, budget.time.limit),
        )

    while (end := _first_over(count, excess, near_top=count < len(variants))) > low:
        variant = variants[end - 1]
        confirmed = confirm(variant)
        correction = _costs(confirmed) - _costs(estimated(variant))
        if not confirmed.fits:
            high = end - 1
            continue
        low = end
        if not climb:
            break
    if low < len(variants):
        # The next size up shows the user why the search ends here.
        estimated(variants[low])
    return variants[low - 1] if low else None


def _first_over(count: int, excess: Callable[[int], _Excess], near_top: bool) -> int:
    """The first index that exceeds a limit, or `count` if none does.

    Unless something else runs out before flash does, that is near the last whose weights fit. So
    the steps down from there double, and only then halve.
    """
    start = 0
    end = count
    step = 1 if near_top else count
    while start < end:
        probe = max(end - step, (start + end) // 2)
        over = excess(probe)
        if over.flash or over.ram_or_time:
            end = probe
            step = count if over.ram_or_time else count - probe
        else:
            start = probe + 1
    return start


def _costs(budget: Budget) -> NDArray[np.int64]:
    flash = budget.flash.used + budget.external_flash.used
    return np.array([flash, budget.ram.used, budget.time.cycles or 0], np.int64)


def _over(used: int, limit: int | None) -> bool:
    return limit is not None and used > limit
