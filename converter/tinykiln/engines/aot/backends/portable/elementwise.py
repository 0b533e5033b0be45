"""Tables, and chains of arithmetic on tensors that broadcast."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from tinykiln.arithmetic import Ints
from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import KernelVariant, c_variants
from tinykiln.engines.aot.kernels.linear_add import fit_linear_add
from tinykiln.engines.aot.kernels.requantize import cheapest_requantizer
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import WHOLE, Add, Chain, Code, Lookup, Mul, Rows, height_of
from tinykiln.model.operators.routine import Loop, factor, merged

#: How a stage computes its value. The two general forms are TFLite's own arithmetic, for the layers
#: whose cheaper form could not be proved equal to it.
StageForm = Literal["lookup", "linear_add", "product", "general_product", "general_add"]

#: Smaller layers take their numbers as arguments, so that many can share one function.
_WORTH_OWN_CODE = 256
#: What each form takes for one value on a Cortex-M4, and what the loop around them takes.
_CYCLES = {"lookup": 3, "linear_add": 5, "product": 9, "general_product": 25, "general_add": 45}
_LOOP_CYCLES = 3
_LOOKUP_CYCLES = 5
#: TFLite's ADD shifts each input left by this many bits before it scales it.
_ADD_HEADROOM = 20


class Stage(NamedTuple):
    """One link of a chain."""

    form: StageForm
    #: The C variables that hold its two operands. That of the stage before is `value`.
    operands: tuple[str, str]
    #: Each is a number, or the name of the argument that brings it.
    numbers: Mapping[str, int | str]
    clamp: tuple[int, int] = (-128, 127)


class _ChainOperand(NamedTuple):
    #: The C pointer to it, and the variable that holds its current value.
    name: str
    value: str
    in_flash: bool = False
    #: For a constant that has rows, how far each is from the last. Inputs come moved to their row.
    row_step: int = 0


#: Chooses the form of a MUL, and works out its numbers.
MulPlanner = Callable[[Mul], tuple[StageForm, dict[str, int]]]


class Elementwise:
    """A chain of ADD, MUL and tables as one nest of loops, which computes a value at a time."""

    def __init__(self, layer: Add | Mul | Chain, plan_mul: MulPlanner | None = None) -> None:
        """A back end that has its own `kernels/product.j2` gives the numbers for it."""
        self.layer = layer
        self._plan_mul = plan_mul or _cheapest_mul
        self.links = layer.links if isinstance(layer, Chain) else (layer,)
        self.summary = ", then ".join(type(link).__name__.lower() for link in self.links)
        self.height = height_of(layer.output.shape)
        results = [link.output for link in self.links]
        used = dict.fromkeys(tensor for link in self.links for tensor in link.inputs)
        #: What the chain reads, both constants and the `inputs` that are in the arena.
        self.tensors = [tensor for tensor in used if tensor not in results]
        self.inputs = tuple(tensor for tensor in self.tensors if tensor.data is None)
        self.loops = _loops(layer.output.shape, self.tensors)
        #: How often the outer loop runs for each row.
        self.per_row = self.loops[0].times // self.height
        self.reads = tuple(map(self._read, self.inputs))

    @cached_property
    def operands(self) -> tuple[_ChainOperand, ...]:
        return tuple(map(self._operand, self.tensors))

    @cached_property
    def numeric_stages(self) -> tuple[Stage, ...]:
        """Each link's form, with its numbers written out."""
        return tuple(map(self._stage, range(len(self.links))))

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The stages as the code has them. In a small layer, arguments' names replace numbers."""
        if self.has_own_code:
            return self.numeric_stages
        return tuple(
            stage._replace(numbers={key: f"{key}{position}" for key in stage.numbers})
            for position, stage in enumerate(self.numeric_stages)
        )

    @property
    def has_own_code(self) -> bool:
        """Whether its numbers stand in its code. If not, they are arguments."""
        return self.layer.output.size >= _WORTH_OWN_CODE

    @property
    def m4_cycles(self) -> int:
        each_value = _LOOP_CYCLES + sum(_CYCLES[stage.form] for stage in self.stages)
        return self.layer.output.size * each_value

    @property
    def code(self) -> Code:
        args: dict[str, int | Array] = {}
        for operand, tensor in zip(self.operands, self.tensors, strict=True):
            if tensor.data is not None:
                args[operand.name] = tensor.data
        for position, link in enumerate(self.links):
            if isinstance(link, Lookup):
                args[f"table{position}"] = link.table
            elif not self.has_own_code:
                for key, number in self.numeric_stages[position].numbers.items():
                    args[f"{key}{position}"] = int(number)

        params = {
            "stages": self.stages,
            "operands": self.operands,
            "loops": tuple(self.loops),
            "per_row": self.per_row,
        }
        moves_constants = any(operand.row_step for operand in self.operands)
        takes = ("count", "row") if moves_constants else ("count",)
        slots = len(self.loops) + len(self.tensors) + 2 + 3 * len(self.stages)
        return Code("elementwise", params, args, takes=takes, stack_slots=slots)

    def _outer_stride(self, tensor: Tensor) -> int:
        return self.loops[0].strides[self.tensors.index(tensor)]

    def _read(self, tensor: Tensor) -> Rows:
        has_rows = self.height > 1 and self._outer_stride(tensor) != 0
        return Rows(self.height) if has_rows else WHOLE

    def _operand(self, tensor: Tensor) -> _ChainOperand:
        if tensor.data is None:
            return _ChainOperand(f"in{self.inputs.index(tensor)}", self._value(tensor))
        name = f"constant{self.tensors.index(tensor)}"
        row_step = self.per_row * self._outer_stride(tensor)
        return _ChainOperand(name, self._value(tensor), in_flash=True, row_step=row_step)

    def _value(self, tensor: Tensor) -> str:
        return f"x{self.tensors.index(tensor)}" if tensor in self.tensors else "value"

    def _stage(self, position: int) -> Stage:
        link = self.links[position]
        operands = (self._value(link.inputs[0]), self._value(link.inputs[-1]))
        if isinstance(link, Lookup):
            return Stage("lookup", operands, {"table": f"table{position}"})
        form, numbers = _cheapest_add(link) if isinstance(link, Add) else self._plan_mul(link)
        return Stage(form, operands, numbers, (link.rescale.low, link.rescale.high))


def _loops(shape: tuple[int, ...], operands: list[Tensor]) -> list[Loop]:
    """The loops over `shape`, with a stride for each operand and then for the output."""
    shapes = [*(tensor.shape for tensor in operands), shape]
    strides = [np.broadcast_to(np.empty(own, np.int8), shape).strides for own in shapes]
    loops = merged(map(Loop, shape, zip(*strides, strict=True)))
    return loops or [Loop(1, (0,) * len(strides))]


def _possible_values(tensor: Tensor) -> Ints:
    """In rising order."""
    return np.arange(-128, 128) if tensor.data is None else np.unique(tensor.data).astype(np.int64)


def _zero_points(layer: Add | Mul) -> dict[str, int]:
    return {"a_zero": layer.inputs[0].zero_point, "b_zero": layer.inputs[1].zero_point}


def _cheapest_add(layer: Add) -> tuple[StageForm, dict[str, int]]:
    if linear := fit_linear_add(layer, *map(_possible_values, layer.inputs)):
        return "linear_add", linear._asdict()
    numbers = _zero_points(layer)
    numbers["a_unit"] = layer.signs[0] << _ADD_HEADROOM
    numbers["b_unit"] = layer.signs[1] << _ADD_HEADROOM
    rescales = {"": layer.rescale, "a_": layer.scalings[0], "b_": layer.scalings[1]}
    for prefix, rescale in rescales.items():
        numbers[f"{prefix}multiplier"] = int(rescale.multiplier[0])
        numbers[f"{prefix}shift"] = int(rescale.shift[0])
    return "general_add", numbers | {"zero": layer.rescale.zero_point}


def _cheapest_mul(layer: Mul) -> tuple[StageForm, dict[str, int]]:
    numbers = _zero_points(layer)
    a_ends, b_ends = (_possible_values(tensor)[[0, -1]] for tensor in layer.inputs)
    extremes = np.outer(layer.term(0, a_ends), layer.term(1, b_ends)).reshape(-1, 1)
    requantizer = cheapest_requantizer(layer.rescale, extremes.min(axis=0), extremes.max(axis=0))
    if requantizer and requantizer.form.uniform and requantizer.form.shift:
        multiplier, addend = requantizer.words[0].tolist()
        shift = requantizer.form.shift
        addend -= requantizer.form.offset << shift
        return "product", numbers | {"multiplier": multiplier, "addend": addend, "shift": shift}
    return general_mul(layer)


def general_mul(layer: Mul) -> tuple[StageForm, dict[str, int]]:
    multiplier, shift = factor(layer.rescale)
    numbers = {"multiplier": multiplier, "shift": shift, "zero": layer.rescale.zero_point}
    return "general_product", _zero_points(layer) | numbers


def lookup_code(layer: Lookup) -> Code:
    width = layer.output.size // height_of(layer.output.shape)
    return Code("lookup", args={"table": layer.table, "width": width}, stack_slots=9)


def lookup(cpu: Cpu, layer: Lookup, reads: tuple[Rows, ...]) -> Iterator[KernelVariant]:
    cycles = _LOOKUP_CYCLES * layer.output.size
    return c_variants(cpu, lookup_code(layer), height_of(layer.output.shape), reads, cycles)
