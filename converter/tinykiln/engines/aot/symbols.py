"""The functions and constants of a library. Each is stored once, however many layers use it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tinykiln.cpus import AVR, Cpu
from tinykiln.engines.aot.kernels import STREAM, AvrCode, Dot, Function, Kernel, TunedCode, pointers
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code
from tinykiln.rendering import render


class Parameter(NamedTuple):
    name: str
    #: One of the kinds that the template knows, or for an array, the type of its elements.
    kind: str


class Definition(NamedTuple):
    name: str
    parameters: tuple[Parameter, ...]
    body: str
    #: The layers that call it.
    users: list[Kernel]


class Constant(NamedTuple):
    name: str
    values: Array
    #: Whether it is read through an address that reaches all of an AVR's flash.
    far: bool = False


def _kind(name: str, value: int | Array) -> str:
    return "number" if isinstance(value, int) else STREAM if name == STREAM else value.dtype.name


def _parameters(
    kernel: Kernel, args: Mapping[str, int | Array], body: str
) -> tuple[Parameter, ...]:
    """Those that a kernel may use, less those that its body does not."""
    offered = [
        *(
            (f"in{i}", "rows" if pointers(read, 1) else "input")
            for i, read in enumerate(kernel.reads)
        ),
        *((name, name) for name in ("out", "count", "row", "scratch", "sums")),
        *((name, _kind(name, value)) for name, value in args.items()),
    ]
    used = set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", body, flags=re.DOTALL)))
    return tuple(Parameter(name, kind) for name, kind in offered if name in used)


class Symbols:
    def __init__(self, name: str, core: Cpu) -> None:
        self._name, self._core = name, core
        self.definitions: dict[tuple[str, tuple[Parameter, ...]], Definition] = {}
        self.constants: dict[tuple[str, bytes, bool], Constant] = {}
        self.assembly: dict[Function | Dot, None] = {}
        #: On AVR, constants are defined in assembly, so the linker sees their names.
        self.prefix = f"{name}_" if core is AVR else ""

    def function(self, kernel: Kernel, code: Code) -> Definition:
        values = {"name": self._name, "core": self._core, **code.params}
        body = render(f"kernels/{code.template}.c.j2", **values)
        parameters = _parameters(kernel, code.args, body)
        fresh = Definition(f"{code.template}_{len(self.definitions)}", parameters, body, [])
        definition = self.definitions.setdefault((body, parameters), fresh)
        definition.users.append(kernel)
        if isinstance(code, TunedCode | AvrCode):
            self.assembly |= dict.fromkeys(code.functions)
        return definition

    def constant(self, name: str, values: Array, far: bool = False) -> Constant:
        """Gives an earlier constant, under that one's name, if it has the same values."""
        key = (values.dtype.name, values.tobytes(), far)
        return self.constants.setdefault(key, Constant(self.prefix + name, values.ravel(), far))
