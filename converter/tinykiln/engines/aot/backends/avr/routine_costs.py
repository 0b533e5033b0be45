"""The work of each routine template on an AVR, from the values that the template is given."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tinykiln.engines.aot.backends.avr.costs import append, loop_nest, rescale
from tinykiln.engines.aot.backends.avr.prices import counted
from tinykiln.model.layers import Routine, Shape, Work

#: A routine's `params` and `args` together.
_Values = Mapping[str, Any]
_Formula = Callable[[Routine, _Values], Work]

#: The formula for each template, under the template's name.
FORMULAS: dict[str, _Formula] = {}
#: How many of a concatenation's input pointers the compiler can keep in registers.
_POINTERS_IN_REGISTERS = 8
_FRONT_END_TEMPLATES = (
    "dense_int16",
    "integers",
    "signal_energy",
    "signal_fft",
    "signal_filter_bank",
    "signal_gain",
    "signal_headroom",
    "signal_log",
    "signal_root",
    "signal_scale",
    "signal_subtraction",
    "signal_window",
)


def routine(layer: Routine) -> Work:
    formula = FORMULAS[layer.code.template]
    return formula(layer, {**layer.code.params, **layer.code.args})


def _formula(function: _Formula) -> _Formula:
    FORMULAS[function.__name__] = function
    return function


def _as_counted(layer: Routine, _: _Values) -> Work:
    """The routines of front ends count their work in kinds that have a price here too."""
    return Work(layer.work.counts)


FORMULAS |= dict.fromkeys(_FRONT_END_TEMPLATES, _as_counted)


def _copy(run: int) -> Work:
    """One copy of a constant number of bytes. The compiler makes moves of the shortest."""
    if run in (1, 2, 4):
        return counted(move=1, moved_byte=run)
    return counted(copy=1, copied_byte=run)


def _rescales(factors: Sequence[tuple[int, int]]) -> Work:
    """One call of `rescale` for each pair of a multiplier and a shift."""
    return rescale([shift for _, shift in factors]) * len(factors)


def _pairs(layer: Routine, values: _Values, each: Work) -> Work:
    """The loops of `pairwise.j2` around some work."""
    each += counted(pair_constant=1 if "constant" in values["names"] else 0)
    times = [loop.times for loop in values["loops"]]
    row = counted(pair_row=1, pair_pass=loop_nest(times).counts["outer_pass"])
    return each * layer.output.size + row * layer.height


@_formula
def concatenate(layer: Routine, values: _Values) -> Work:
    widths = values["widths"]
    spilled = max(len(widths) - _POINTERS_IN_REGISTERS, 0)
    parts = counted(joined_piece=1, joined_part=len(widths), spilled_part=spilled)
    piece = sum(map(append, widths), parts)
    return piece * int(values["pieces"]) * layer.height


@_formula
def strided_copy(layer: Routine, values: _Values) -> Work:
    run: int = values["run"]
    piece = append(run) + counted(strided_piece=1 if values["loops"] else 0)
    times = [loop.times for loop in values["loops"]]
    row = counted(strided_row=1, strided_pass=loop_nest(times).counts["outer_pass"])
    return piece * (layer.output.nbytes // run) + row * layer.height


@_formula
def take(layer: Routine, values: _Values) -> Work:
    piece = (append(values["run"]) + counted(pick=1)) * int(values["picks"]) + counted(pick_loop=1)
    return piece * int(values["pieces"]) * layer.height


@_formula
def duplicate(layer: Routine, values: _Values) -> Work:
    if values["in_flash"]:
        return counted(flash_copy=1, flash_byte=values["size"])
    return _copy(values["size"])


@_formula
def embed(layer: Routine, values: _Values) -> Work:
    picks = values["picks"] * layer.height
    return counted(embedding=picks, flash_copy=picks, flash_byte=layer.output.nbytes)


@_formula
def pad(layer: Routine, values: _Values) -> Work:
    source: Shape = values["source"]
    target: Shape = values["target"]
    work = counted(filled_byte=layer.output.size, row=target.height)
    if source.channels == target.channels:
        return work + _copy(source.width * source.channels) * source.height
    return work + (_copy(source.channels) + counted(padded_pixel=1)) * source.height * source.width


@_formula
def extreme(layer: Routine, values: _Values) -> Work:
    operands_differ = len(set(layer.inputs)) == len(layer.inputs)
    return _pairs(layer, values, counted(extreme=1, second_operand=1 if operands_differ else 0))


@_formula
def prelu(layer: Routine, values: _Values) -> Work:
    """Inputs below the zero point take a multiply more, and the second factor."""
    negative = (values["zero_points"][0] + 128) / 256
    positive_factor, negative_factor = values["factors"]
    each = _rescales([positive_factor]) * (1 - negative)
    each += (_rescales([negative_factor]) + counted(prelu_product=1)) * negative
    return _pairs(layer, values, each + counted(prelu=1))


@_formula
def squared_difference(layer: Routine, values: _Values) -> Work:
    return _pairs(layer, values, counted(squared_difference=1) + _rescales(values["factors"]))


@_formula
def divide(layer: Routine, values: _Values) -> Work:
    return _pairs(layer, values, counted(divide=1))


@_formula
def dequantize(layer: Routine, values: _Values) -> Work:
    return counted(dequantize=layer.output.size)


@_formula
def quantize_float(layer: Routine, values: _Values) -> Work:
    return counted(quantize_float=layer.output.size)


@_formula
def scale_counts(layer: Routine, values: _Values) -> Work:
    return counted(scaled_count=layer.output.size)


@_formula
def scale_floats(layer: Routine, values: _Values) -> Work:
    return counted(scaled_float=layer.output.size)


@_formula
def requantize(layer: Routine, values: _Values) -> Work:
    return (counted(requantize=1) + _rescales([values["factor"]])) * layer.output.size


@_formula
def l2_normalize(layer: Routine, values: _Values) -> Work:
    return counted(l2_value=layer.output.size, l2_vector=layer.output.size // values["depth"])


def _near_share(values: _Values) -> float:
    """The share of uniform logits that are near enough to the largest to have an exponential."""
    depth = values["depth"]
    largest = 256 * depth / (depth + 1)
    others = min(1, (values["reach"] - 0.5) / largest)
    return float(1 + others * (depth - 1)) / float(depth)


@_formula
def softmax(layer: Routine, values: _Values) -> Work:
    size = layer.output.size
    exponentials = size * _near_share(values)
    return counted(
        softmax_vector=size // values["depth"],
        softmax_value=size,
        softmax_exponential=exponentials,
    )


@_formula
def log_softmax(layer: Routine, values: _Values) -> Work:
    size = layer.output.size
    near = _near_share({**values, "reach": values["radius"] + 1})
    work = counted(log_softmax_vector=size // values["depth"], softmax_value=size)
    return work + (counted(logarithm=1) + rescale(values["shift"])) * size * near


@_formula
def reduce_axis(layer: Routine, values: _Values) -> Work:
    length = values["length"]
    if values["kind"] == "sum":
        each = counted(axis_sum=length, axis_sum_result=1) + rescale(values["shift"])
    elif values["locates"]:
        each = counted(axis_place=length, axis_place_result=1)
    else:
        each = counted(axis_extreme=length, axis_extreme_result=1)
    if values["kind"] != "sum":
        # Of random values, the kth is the best so far one time in k.
        each += counted(axis_record=math.log(length) + 1)
    if values["inner"] > 1:
        each += counted(axis_stride=length)
    return each * layer.output.size + counted(outer_pass=values["outer"] * layer.height)


@_formula
def resize_bilinear(layer: Routine, values: _Values) -> Work:
    size = layer.output.size
    return counted(bilinear_value=size, bilinear_pixel=size // values["channels"])


@_formula
def matmul(layer: Routine, values: _Values) -> Work:
    depth = values["depth"]
    vectors: int = layer.height * values["matrices"] * values["vectors"]
    columns = layer.output.size // vectors
    result = counted(matmul_product=depth, matmul_result=1) + _rescales([values["factor"]])
    vector = counted(
        matmul_vector=1, widened_value=depth, matmul_pass=math.ceil(columns / 4) * depth
    )
    return result * layer.output.size + vector * vectors


@_formula
def lstm(layer: Routine, values: _Values) -> Work:
    depth = values["depth"]
    unit = counted(lstm_unit=1, lstm_product=4 * depth) + _rescales(values["factors"])
    if depth:
        unit += _rescales(values["recurrent_factors"])
    return unit * layer.output.size + counted(widened_value=depth * layer.height)


@_formula
def svdf(layer: Routine, values: _Values) -> Work:
    taps = values["rank"] * values["memory"]
    is_wide = np.dtype(values["type"]).itemsize == 2
    unit = counted(svdf_wide_tap=taps) if is_wide else counted(svdf_tap=taps)
    unit += counted(svdf_unit=1, svdf_filter=values["rank"]) + rescale(values["shift"])
    return unit * layer.output.size
