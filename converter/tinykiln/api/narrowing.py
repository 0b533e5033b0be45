"""`--weight-bits auto`: 4 bits for as few weights as make a model fit in flash."""

from collections.abc import Callable

from tinykiln.api.convert import Model
from tinykiln.conversion.quantize.weights.int4 import most_saving

#: What the first attempt allows for the code that unpacks weights. Each further one allows more.
_MARGIN_BYTES = 256
_MARGIN_GROWTH = 3


def within_flash(model: Model, measure_excess: Callable[[Model], int]) -> Model:
    """Narrows the layers that mind least until no bytes of flash are over the limit.

    If no bits would do, the result is a model that does not fit, for the gate to refuse.
    """
    assert model.narrowed is not None
    most = most_saving(model.graph)
    excess = measure_excess(model)
    result = model
    margin = _MARGIN_BYTES
    saved = 0
    while 0 < excess <= most - saved:
        result = model.narrowed(min(saved + excess + margin, most))
        excess = measure_excess(result)
        newly_saved = most - most_saving(result.graph) - saved
        if newly_saved <= 0:
            break
        saved += newly_saved
        margin *= _MARGIN_GROWTH
    return result
