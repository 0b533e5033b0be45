"""`--weight-bits auto`: 4 bits for as few weights as make a model fit in flash."""

from collections.abc import Callable

from tinykiln.api.convert import Model
from tinykiln.api.options import BuildOptions
from tinykiln.conversion.quantize.weights.int4 import compiled_saving, most_saving

#: What the first attempt allows for the code that unpacks weights. Each further one allows more.
_MARGIN_BYTES = 256
_MARGIN_GROWTH = 3


def flash_saving(model: Model, options: BuildOptions) -> int:
    """The most flash that giving 4 bits to the model's 8-bit weights can save."""
    return most_saving(model.graph) if options.interpreted else compiled_saving(model.graph)


def within_flash(
    model: Model, options: BuildOptions, measure_excess: Callable[[Model], int]
) -> Model:
    """Narrows the layers that mind least until no bytes of flash are over the limit.

    If no bits would do, the result is a model that does not fit, for the gate to refuse.
    """
    assert model.narrowed is not None
    most = most_saving(model.graph)
    result = model
    margin = _MARGIN_BYTES
    while excess := measure_excess(result):
        left_in_flash = flash_saving(result, options)
        if excess > left_in_flash:
            break
        # The quantizer counts the bytes of the file, where dead channels still take room.
        left_in_file = most_saving(result.graph)
        more = (excess + margin) * left_in_file // left_in_flash
        result = model.narrowed(min(most - left_in_file + more, most))
        if most_saving(result.graph) >= left_in_file:
            break
        margin *= _MARGIN_GROWTH
    return result
