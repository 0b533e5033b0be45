"""The last step of a filter in C: add the bias, requantize, clamp and store."""

from dataclasses import dataclass, replace

import numpy as np

from tinykiln.engines.aot.kernels.requantize import RequantizeForm, cheapest_requantizer
from tinykiln.model.graph import Array
from tinykiln.model.layers import Filter

#: A channel's constants in the general epilogue: an int32 bias and multiplier, and an int8 shift.
GENERAL_CHANNEL_BYTES = 9


@dataclass(frozen=True, eq=False, kw_only=True)
class Epilogue:
    """What `kernels/epilogue.j2` needs to know, and the constants that its code reads."""

    #: The kernel's arguments that it reads.
    args: dict[str, int | Array]
    #: The output's type, such as `int8`, and the bytes of one value.
    type: str
    value_bytes: int
    #: Each of these is a number, or the name of the argument that brings it.
    zero_point: int | str
    low: int | str
    high: int | str
    per_channel: bool
    #: A cheaper form that is proved exact, or None for TFLite's own arithmetic.
    form: RequantizeForm | None = None
    #: Whether a negative sum goes straight to the lower clamp.
    skips_negative: bool = False

    @classmethod
    def general(cls, layer: Filter) -> "Epilogue":
        """TFLite's own arithmetic, which suits any layer."""
        rescale = layer.rescale
        return cls(
            args={
                "biases": layer.folded_bias.astype(np.int32),
                "multipliers": rescale.multiplier.astype(np.int32),
                "shifts": rescale.shift.astype(np.int8),
            },
            type=layer.output.dtype.name,
            value_bytes=layer.output.dtype.itemsize,
            zero_point=rescale.zero_point,
            low=rescale.low,
            high=rescale.high,
            per_channel=rescale.shift.size > 1,
        )

    @classmethod
    def shared(cls, layer: Filter) -> "Epilogue":
        """As `general`, with the numbers as arguments, so that like layers share one function."""
        general = cls.general(layer)
        rescale = layer.rescale
        args = {**general.args, "zero_point": rescale.zero_point}
        is_narrowed = general.type == "int8" and (rescale.low, rescale.high) != (-128, 127)
        if not is_narrowed:
            return replace(general, args=args, zero_point="zero_point")
        args |= {"low": rescale.low, "high": rescale.high}
        return replace(general, args=args, zero_point="zero_point", low="low", high="high")

    @classmethod
    def cheapest(cls, layer: Filter, skip_negative: bool) -> "Epilogue":
        general = cls.general(layer)
        low, high = layer.sum_range()
        requantizer = cheapest_requantizer(layer.rescale, low, high)
        if requantizer is None:
            return general
        centre = requantizer.centre
        negative_is_lowest = (low >= centre) | (layer.rescale(centre - 1) == layer.rescale.low)
        words = requantizer.words[:1] if requantizer.form.uniform else requantizer.words
        return replace(
            general,
            args={
                "biases": (layer.folded_bias - centre).astype(np.int32),
                "scales": words.astype(np.int32),
            },
            form=requantizer.form,
            skips_negative=skip_negative and bool(negative_is_lowest.all()),
        )
