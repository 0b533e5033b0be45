"""What 4-bit weights do for a limit on flash: `--weight-bits auto`, and the gate's forecast."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Protocol

from tinykiln.api.convert import Model
from tinykiln.api.options import BuildOptions
from tinykiln.conversion.accuracy import AccuracyError
from tinykiln.conversion.quantize.requantize import int4_mock_up
from tinykiln.conversion.quantize.weights.int4 import most_saving, savings
from tinykiln.linking import Budget

#: What the first attempt allows for the code that unpacks weights. Each further one allows more.
_MARGIN_BYTES = 256
_MARGIN_GROWTH = 3
#: Fewer bits are preferred to smaller code that takes more than this many times the cycles.
_TOLERATED_SLOWDOWN = 1.25


class Measure(Protocol):
    def __call__(self, model: Model, /, *, squeeze: bool) -> Sequence[Budget]:
        """The model's budget on each board. `squeeze` is as for `gate`."""


def flash_saving(model: Model, options: BuildOptions) -> int:
    """The most flash that giving 4 bits to the model's 8-bit weights can save."""
    return most_saving(model.graph) if options.interpreted else sum(savings(model.graph).values())


def four_bit_mock_up(model: Model) -> Model:
    """A model of the size that `--weight-bits 4` gives, which takes no samples to make."""
    return Model(model.name, int4_mock_up(model.graph))


def within_flash(model: Model, options: BuildOptions, measure: Measure) -> Model:
    """Narrows the layers that mind least, until the model fits its flash without being slow.

    If that fails the accuracy check, it settles for slow code, and narrows only what it must.
    If no bits would do, the result is a model that does not fit, for the gate to refuse.
    """
    search = _BitSearch(model, options, cache(measure))
    try:
        chosen = search.narrowed_until(search.excess_at_speed)
    except AccuracyError:
        chosen = search.narrowed_until(search.excess)
    if chosen is not model and not search.excess(model) and not search.is_quicker(chosen):
        chosen = model
    return replace(chosen, data=model.data, narrowed=None)


class _BitSearch:
    def __init__(self, model: Model, options: BuildOptions, measure: Measure) -> None:
        assert model.narrowed is not None
        self._model = model
        self._narrowed = cache(model.narrowed)
        self._options = options
        self._measure = measure

    def narrowed_until(self, excess_of: Callable[[Model], int]) -> Model:
        """The first model that has no excess, or the one with which 4 bits can do no more."""
        result = self._model
        # The quantizer counts compiled bytes, which leave out the dead channels that a file has.
        most = sum(savings(result.graph).values())
        margin = _MARGIN_BYTES
        asked = 0
        while asked < most and (excess := excess_of(result)):
            left_in_flash = flash_saving(result, self._options)
            if not left_in_flash or self.excess(result) > left_in_flash:
                break
            left = sum(savings(result.graph).values())
            more = (excess + margin) * left // left_in_flash
            asked = min(max(most - left, asked) + more, most)
            result = self._narrowed(asked)
            margin *= _MARGIN_GROWTH
        return result

    def excess(self, model: Model) -> int:
        """The bytes by which even the smallest code is over a limit."""
        return max(budget.flash_excess for budget in self._measure(model, squeeze=True))

    def excess_at_speed(self, model: Model) -> int:
        """About the bytes that must go for the model to fit with code that is not slow."""
        unlimited = self._measure(model, squeeze=False)
        if not any(budget.flash_excess for budget in unlimited):
            return 0
        excesses = [0]
        for quick, fitted in zip(unlimited, self._measure(model, squeeze=True), strict=True):
            if fitted.external_flash.used:
                # The user has chosen that memory, and its stalls.
                excesses.append(fitted.flash_excess)
            elif fitted.flash_excess or _is_much_slower(fitted, quick):
                # Of the code that a plan can give up, the first half costs few cycles.
                excesses.append((quick.flash_excess + fitted.flash_excess + 1) // 2)
        return max(excesses)

    def is_quicker(self, narrow: Model) -> bool:
        """Whether it fits, and repays its lost bits on some board. Unpacking takes time too."""
        before = self._measure(self._model, squeeze=True)
        after = self._measure(narrow, squeeze=True)
        pairs = list(zip(before, after, strict=True))
        still_fits = all(new.fits or not old.fits for old, new in pairs)
        return still_fits and any(_is_much_slower(old, new) for old, new in pairs)


def _is_much_slower(budget: Budget, other: Budget) -> bool:
    """TFLite Micro has no estimate of cycles, and only one plan."""
    return (budget.time.cycles or 0) > _TOLERATED_SLOWDOWN * (other.time.cycles or 0)
