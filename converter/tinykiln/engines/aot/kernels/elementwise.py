"""Tables, and chains of arithmetic on tensors that broadcast."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.cpus import AVR, Cpu
from tinykiln.engines.aot.kernels.kernel import Kernel, plain_variants
from tinykiln.engines.aot.kernels.plane import fit_plane
from tinykiln.engines.aot.kernels.requantize import shortcut
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import WHOLE, Add, Chain, Code, Lookup, Mul, Rows, height_of
from tinykiln.model.operators.routine import Loop, merged

#: Smaller layers take their numbers as arguments, so that many can share one function.
_WORTH_OWN_CODE = 256
_CYCLES = {"lookup": 3, "plane": 5, "product": 9, "exact_product": 25, "exact_sum": 45}
#: How much more than other code an AVR pays for 32-bit products.
_AVR_WIDE_ARITHMETIC = 5


class _Stage(NamedTuple):
    #: The template's macro.
    form: str
    #: Indices of operands, with None for the result of the stage before.
    operands: tuple[int | None, ...]
    #: Each is a number, or the name of the argument that brings it.
    numbers: Mapping[str, int | str]
    clamp: tuple[int, int] = (-128, 127)


class _Operand(NamedTuple):
    name: str
    in_flash: bool


def _values(tensor: Tensor) -> Ints:
    return np.arange(-128, 128) if tensor.data is None else np.unique(tensor.data).astype(np.int64)


def _arithmetic(layer: Add | Mul) -> tuple[str, dict[str, int]]:
    """The cheapest exact form of a layer, and its numbers."""
    a, b = map(_values, layer.inputs)
    if isinstance(layer, Add) and (plane := fit_plane(layer, a, b)):
        return "plane", plane._asdict()
    numbers = {"a_zero": layer.inputs[0].zero_point, "b_zero": layer.inputs[1].zero_point}
    rescales = {"": layer.rescale}
    if isinstance(layer, Add):
        rescales |= {"a_": layer.scalings[0], "b_": layer.scalings[1]}
        numbers |= {"a_unit": layer.signs[0] << 20, "b_unit": layer.signs[1] << 20}
    else:
        corners = np.outer(layer.term(0, a[[0, -1]]), layer.term(1, b[[0, -1]])).reshape(-1, 1)
        cut = shortcut(layer.rescale, corners.min(axis=0), corners.max(axis=0))
        if cut and cut.form.uniform and cut.form.shift:
            multiplier, addend = cut.words[0].tolist()
            addend -= cut.form.offset << cut.form.shift
            return "product", numbers | {
                "multiplier": multiplier,
                "addend": addend,
                "shift": cut.form.shift,
            }
    for prefix, rescale in rescales.items():
        numbers[f"{prefix}multiplier"] = int(rescale.multiplier[0])
        numbers[f"{prefix}shift"] = int(rescale.shift[0])
    form = "exact_sum" if isinstance(layer, Add) else "exact_product"
    return form, numbers | {"zero": layer.rescale.zero_point}


def _loops(shape: tuple[int, ...], operands: list[Tensor]) -> list[Loop]:
    """The loops over `shape`, with a stride for each operand and then for the output."""
    strides = [
        np.broadcast_to(np.empty(own, np.int8), shape).strides
        for own in (*(tensor.shape for tensor in operands), shape)
    ]
    loops = merged(map(Loop, shape, zip(*strides, strict=True)))
    return loops or [Loop(1, (0,) * len(strides))]


def chain(core: Cpu, layer: Add | Mul | Chain) -> Kernel:
    links = layer.links if isinstance(layer, Chain) else (layer,)
    results = [link.output for link in links]
    tensors = list(dict.fromkeys(t for link in links for t in link.inputs if t not in results))
    inputs = [tensor for tensor in tensors if tensor.data is None]
    operands = [
        _Operand(f"in{inputs.index(t)}", False) if t in inputs else _Operand(f"constant{i}", True)
        for i, t in enumerate(tensors)
    ]
    args: dict[str, int | Array] = {
        operand.name: tensor.data
        for operand, tensor in zip(operands, tensors, strict=True)
        if tensor.data is not None
    }
    stages = []
    for position, link in enumerate(links):
        sources = tuple(tensors.index(t) if t in tensors else None for t in link.inputs)
        if isinstance(link, Lookup):
            args[f"table{position}"] = link.table
            stages.append(_Stage("lookup", sources, {"table": f"table{position}"}))
            continue
        form, numbers = _arithmetic(link)
        names = {key: f"{key}{position}" for key in numbers}
        shared = layer.output.size < _WORTH_OWN_CODE
        args |= {names[key]: number for key, number in numbers.items() if shared}
        clamp = (link.rescale.low, link.rescale.high)
        stages.append(_Stage(form, sources, names if shared else numbers, clamp))

    height, loops = height_of(layer.output.shape), _loops(layer.output.shape, tensors)
    moves = dict(zip(tensors, loops[0].strides, strict=False))
    reads = tuple(Rows(height) if height > 1 and moves[tensor] else WHOLE for tensor in inputs)
    params = {
        "stages": tuple(stages),
        "operands": tuple(operands),
        "loops": tuple(loops),
        "per_row": loops[0].times // height,
    }
    cycles = layer.output.size * (3 + sum(_CYCLES[stage.form] for stage in stages))
    cycles *= _AVR_WIDE_ARITHMETIC if core is AVR else 1
    variants = plain_variants(core, Code("elementwise", params, args), height, reads, cycles)
    summary = ", then ".join(type(link).__name__.lower() for link in links)
    return Kernel(layer.name, summary, tuple(inputs), reads, layer.output, height, variants)


def lookup(core: Cpu, layer: Lookup) -> Kernel:
    size, height = layer.output.size, height_of(layer.output.shape)
    code = Code("lookup", args={"table": layer.table, "width": size // height})
    reads = (Rows(height),)
    variants = plain_variants(core, code, height, reads, 5 * size)
    return Kernel(layer.name, "table", layer.inputs, reads, layer.output, height, variants)
