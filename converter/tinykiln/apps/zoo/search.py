"""Finding the largest variant that fits, with as few conversions as can prove it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

from tinykiln.apps.zoo.families import Variant
from tinykiln.linking import Budget, Limits

Measure = Callable[[Variant], Budget]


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
    light = bisect_left(
        variants, True, key=lambda each: _over(each.blueprint.weights, limits.flash)
    )
    # Those below `low` are known to fit, and those from `high` up not to.
    low, high, errors = 0, light, [0, 0, 0]

    def seems_over(index: int) -> list[bool]:
        """By flash, and by anything else."""
        if not low <= index < high:
            return [index >= high, False]
        costs = zip(_costs(estimated(variants[index])), errors, strict=True)
        flash, *others = (_over(used + error, limit) for (used, limit), error in costs)
        return [flash, any(others)]

    while (end := _boundary(light, seems_over, near_top=light < len(variants))) > low:
        real, guess = confirm(variants[end - 1]), estimated(variants[end - 1])
        errors = [a - b for (a, _), (b, _) in zip(_costs(real), _costs(guess), strict=True)]
        if real.fits:
            low, high = end, high if climb else end
        else:
            high = end - 1
    # The next size up shows why the search ends here.
    for variant in variants[low : low + 1]:
        estimated(variant)
    return variants[low - 1] if low else None


def _boundary(count: int, is_over: Callable[[int], list[bool]], near_top: bool) -> int:
    """The first index that is over.

    Unless something else runs out before flash does, that is near the last whose weights fit. So
    the steps down from there double, and only then halve.
    """
    start, end, step = 0, count, 1 if near_top else count
    while start < end:
        probe = max(end - step, (start + end) // 2)
        flash, other = is_over(probe)
        if flash or other:
            end, step = probe, count if other else count - probe
        else:
            start = probe + 1
    return start


def _costs(budget: Budget) -> list[tuple[int, int | None]]:
    memories = [(usage.used, usage.limit) for usage in (budget.flash, budget.ram)]
    return [*memories, (budget.time.cycles or 0, budget.time.limit)]


def _over(used: int, limit: int | None) -> bool:
    return limit is not None and used > limit
