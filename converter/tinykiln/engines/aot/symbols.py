"""The functions and constants of a library. Each is stored once, however many layers use it."""

from typing import NamedTuple

from tinykiln.engines.aot.backends import Backend
from tinykiln.engines.aot.kernels import AssemblyCode, AssemblyFunction, Kernel, pointer_count
from tinykiln.engines.aot.kernels.formats import WeightFormat
from tinykiln.model.graph import Array
from tinykiln.model.layers import Code

#: The C types of the parameters that a kernel may ask for by name, in the order that they come.
_OPTIONAL_PARAMETERS = {
    "count": "int ",
    "row": "int ",
    "scratch": "void *",
    "accumulators": "void *",
}


class Parameter(NamedTuple):
    name: str
    #: What the caller passes: `input`, `rows`, `out`, `count`, `row`, `scratch`, `accumulators`,
    #: `number`, `array`, or `stream` for an array that is passed as a `flash_address`.
    kind: str
    #: What comes before its name in C.
    c_type: str


class Definition(NamedTuple):
    """A kernel's C function."""

    name: str
    template: str
    parameters: tuple[Parameter, ...]
    body: str
    #: The most stack slots that its parameters and its body take.
    stack_slots: int
    #: The layers that call it.
    users: list[Kernel]


class Constant(NamedTuple):
    name: str
    values: Array
    #: Whether it is read through an address that reaches all of an AVR's flash.
    far: bool = False
    #: What it holds, and in what order, for people who read the generated code.
    layout: str = ""
    #: If it is several arrays end to end, the bytes of the longest.
    longest_part: int | None = None
    #: Whether it lies in external flash.
    external: bool = False

    @property
    def indexed_bytes(self) -> int:
        """The most bytes that a kernel reaches from the pointer that it is given."""
        return self.longest_part or self.values.nbytes


class Symbols:
    def __init__(self, name: str, backend: Backend) -> None:
        self._name = name
        self._backend = backend
        self.definitions: dict[tuple[str, tuple[Parameter, ...]], Definition] = {}
        self.constants: dict[tuple[str, bytes, bool, bool], Constant] = {}
        #: Each assembly function, with the names of the layers that call it.
        self.assembly: dict[AssemblyFunction, list[str]] = {}
        #: The formats of packed weights, each of which has a function that unpacks it.
        self.formats: dict[WeightFormat, None] = {}
        #: What the names of constants start with, so that those of two libraries differ.
        self.prefix = f"{name}_" if backend.constants_in_assembly else ""

    def function(self, kernel: Kernel, code: Code) -> Definition:
        """Gives an earlier function, if it has the same parameters and body."""
        body = self._backend.render(f"kernels/{code.template}.c.j2", name=self._name, **code.params)
        parameters = _parameters(kernel, code)
        if (body, parameters) not in self.definitions:
            name = f"{code.template}_{len(self.definitions)}"
            # A parameter has a slot in the caller's frame, and another in the kernel's.
            slots = 2 * len(parameters) + code.stack_slots
            self.definitions[body, parameters] = Definition(
                name, code.template, parameters, body, slots, []
            )
        definition = self.definitions[body, parameters]
        definition.users.append(kernel)
        if isinstance(code, AssemblyCode):
            for function in code.functions:
                self.assembly.setdefault(function, []).append(kernel.name)
            if code.unpacks:
                self.formats[code.unpacks] = None
        return definition

    def constant(
        self,
        name: str,
        values: Array,
        far: bool = False,
        layout: str = "",
        longest_part: int | None = None,
        external: bool = False,
    ) -> Constant:
        """Gives an earlier constant, under that one's name, if it has the same values."""
        key = (values.dtype.name, values.tobytes(), far, external)
        fresh = Constant(self.prefix + name, values.ravel(), far, layout, longest_part, external)
        return self.constants.setdefault(key, fresh)


def _parameters(kernel: Kernel, code: Code) -> tuple[Parameter, ...]:
    """The inputs, the output, what the code says that it takes, and then its own arguments."""
    parameters = []
    for index, read in enumerate(kernel.reads):
        if pointer_count(read, 1):
            parameters.append(Parameter(f"in{index}", "rows", "const int8_t *const *"))
        else:
            parameters.append(Parameter(f"in{index}", "input", "const int8_t *"))
    parameters.append(Parameter("out", "out", "int8_t *restrict "))
    for name, c_type in _OPTIONAL_PARAMETERS.items():
        if name in code.takes:
            parameters.append(Parameter(name, name, c_type))
    for name, value in code.args.items():
        if isinstance(value, int):
            parameters.append(Parameter(name, "number", "int32_t "))
        elif name in code.far_args:
            parameters.append(Parameter(name, "stream", "flash_address "))
        else:
            parameters.append(Parameter(name, "array", f"const {value.dtype.name}_t *"))
    return tuple(parameters)
