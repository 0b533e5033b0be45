"""Works out the functions, statements and expressions that `model.c.j2` places.

A step that works in bands has a function of its own, so that its row pointers are on the stack only
while it runs. Any other step is one statement. Code outside a loop is written as if it were the
body of a loop of one pass, in which every number is constant.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from tinykiln.engines.aot.schedule.constants import ConstantPool, step_name
from tinykiln.engines.aot.schedule.tables import Expression, Tables
from tinykiln.engines.aot.schedule.tree import (
    Call,
    FlashArray,
    RolledLoop,
    Schedule,
    Stream,
    each_call,
)
from tinykiln.engines.aot.symbols import Symbols
from tinykiln.rendering import plus, times

#: The most statements of one function outside a loop. Compilers slow down on very long functions.
_LONGEST_SEQUENCE = 32
#: Where a call's arguments go on to another line, before it is indented.
_LINE_WIDTH = 88

#: The calls that each pass of a loop makes at one position of its body.
_Position = Sequence[Call]


@dataclass(frozen=True)
class KernelStatement:
    """A call of a kernel, and then of the hooks."""

    kind: ClassVar = "kernel"
    comment: str
    #: One call, or one for each kernel that the passes of a loop use here.
    calls: list[str]
    #: If there are several, the expressions for which to make and for the index of its arguments.
    choice: Expression | None
    use: Expression | None
    hook: str


@dataclass(frozen=True)
class FunctionStatement:
    """A call of one of the schedule's own functions, for each band if there are several."""

    kind: ClassVar = "function"
    call: str
    height: int = 1
    band: int = 1


class Turn(NamedTuple):
    start: int
    period: int
    bands: int
    call: str


@dataclass(frozen=True)
class BandFunction:
    """Runs one band of one step."""

    kind: ClassVar = "band"
    name: str
    parameters: str
    #: The expression for the variable `entry`, if it is needed.
    entry: str | None
    count: str
    out: str
    #: The length of each array of row pointers, and the calls that fill them.
    pointer_arrays: Mapping[str, int]
    pointing: list[str]
    statement: KernelStatement


@dataclass(frozen=True)
class StreamFunction:
    kind: ClassVar = "stream"
    name: str
    parameters: str
    last_tick: int
    turns: list[Turn]
    #: If so, it runs only from the tick `first` to before `end`.
    in_parts: bool


class ReceivingStream(NamedTuple):
    """What `model_push` needs of the stream that runs as the first input's rows arrive."""

    function: str
    #: The ticks from one row to the next.
    period: int
    #: The expression for where row number `row` goes.
    place: str


@dataclass(frozen=True)
class SequenceFunction:
    """Runs some statements in order, `passes` times."""

    kind: ClassVar = "sequence"
    name: str
    steps: range
    passes: int
    entry: str | None
    statements: list[KernelStatement | FunctionStatement]


@dataclass
class Source:
    #: In an order in which each comes before those that call it.
    functions: list[BandFunction | StreamFunction | SequenceFunction] = field(default_factory=list)
    #: The statements that run for each row that is pushed, and those of `<name>_invoke`.
    push: list[FunctionStatement] = field(default_factory=list)
    invoke: list[FunctionStatement] = field(default_factory=list)
    receiving: ReceivingStream | None = None
    #: The most reads of a loop's tables in one function.
    most_table_reads: int = 0


def source_of(
    schedule: Schedule, constants: ConstantPool, symbols: Symbols, pushed_steps: int
) -> Source:
    source = Source()
    cut = sum(next(each_call([node])).step < pushed_steps for node in schedule)
    source.push += _statements(schedule[:cut], constants, symbols, source)
    source.invoke += _statements(schedule[cut:], constants, symbols, source)
    return source


def _statements(
    schedule: Schedule, constants: ConstantPool, symbols: Symbols, source: Source
) -> Iterator[FunctionStatement]:
    """Adds the functions of some nodes to `source`, and gives their calls."""
    for is_statement, group in itertools.groupby(schedule, _is_one_statement):
        nodes = list(group)
        if is_statement:
            calls = [node for node in nodes if isinstance(node, Call)]
            firsts = range(0, len(calls), _LONGEST_SEQUENCE)
            nodes = [RolledLoop((tuple(calls[at : at + _LONGEST_SEQUENCE]),)) for at in firsts]
        for node in nodes:
            loop = node if isinstance(node, RolledLoop) else RolledLoop(((node,),))
            writer = _LoopWriter(loop, constants, symbols, source)
            if isinstance(node, RolledLoop):
                yield writer.sequence()
            elif isinstance(node, Stream) and node.receives:
                yield from writer.receiving(node)
            else:
                yield writer.banded(node)


def _is_one_statement(node: Call | Stream | RolledLoop) -> bool:
    return isinstance(node, Call) and node.bands == 1 and not node.row_pointers


class _Alternative(NamedTuple):
    """One of the kernels at a position, with a call for each different set of its arguments."""

    calls: list[Call]
    #: What the numbers of its arguments are read from.
    tables: Tables


class _LoopWriter:
    """Adds the functions of one loop to a `Source`."""

    def __init__(
        self, loop: RolledLoop, constants: ConstantPool, symbols: Symbols, source: Source
    ) -> None:
        self._constants = constants
        self._symbols = symbols
        self._source = source
        self._body = loop.passes[0]
        self._passes = len(loop.passes)
        self._positions = {calls[0]: calls for calls in loop.positions}
        self._steps = range(loop.positions[0][0].step, loop.positions[-1][-1].step + 1)
        self._name = f"steps{self._steps[0]}_to_{self._steps[-1]}"
        if len(self._steps) == 1:
            self._name = step_name(loop.positions[0][0])
        self._pass_parameter = ", int pass" if self._passes > 1 else ""
        self._pass_argument = ", pass" if self._passes > 1 else ""
        columns = itertools.chain.from_iterable(map(self._columns, self._positions.values()))
        self._tables = Tables(symbols, self._name, "pass", columns)

    def sequence(self) -> FunctionStatement:
        """Writes the function that runs all the passes, and gives its call."""
        banded = {node: self.banded(node) for node in self._body if not _is_one_statement(node)}
        entry_reads = self._tables.entry_reads
        statements: list[KernelStatement | FunctionStatement] = []
        for node in self._body:
            if node in banded:
                statements.append(banded[node])
            elif isinstance(node, Call):
                statements.append(self._whole(self._positions[node]))
        entry = self._tables.entry() if self._tables.entry_reads > entry_reads else None
        function = SequenceFunction(self._name, self._steps, self._passes, entry, statements)
        self._source.functions.append(function)
        self._source.most_table_reads = max(self._source.most_table_reads, self._tables.reads)
        return FunctionStatement(f"{self._name}(arena)")

    def banded(self, node: Call | Stream) -> FunctionStatement:
        """Writes the functions of a node that works in bands, and gives its call."""
        if isinstance(node, Call):
            row = "row" if node.bands > 1 else "0"
            call = f"{self._band_function(node)}(arena, {row}{self._pass_argument})"
            return FunctionStatement(call, node.kernel.height, node.variant.band)
        function = self._stream_function(node, self._pass_parameter)
        return FunctionStatement(f"{function.name}(arena{self._pass_argument})")

    def receiving(self, stream: Stream) -> Iterator[FunctionStatement]:
        """Writes the functions of the stream that push runs, and gives any call that ends it."""
        function = self._stream_function(stream, ", int first, int end")
        receiver = stream.calls[0]
        place = self._address([receiver], "out")
        self._source.receiving = ReceivingStream(function.name, receiver.period, place)
        pushed_ticks = receiver.bands * receiver.period
        if function.last_tick >= pushed_ticks:
            yield FunctionStatement(
                f"{function.name}(arena, {pushed_ticks}, {function.last_tick + 1})"
            )

    def _stream_function(self, node: Stream, more_parameters: str) -> StreamFunction:
        turns = []
        for each in node.calls:
            row = f"turn{times(each.variant.band)}"
            call = f"{self._band_function(each)}(arena, {row}{self._pass_argument})"
            turns.append(Turn(each.start, each.period, each.bands, call))
        name = f"stream{node.calls[0].step}_to_{node.calls[-1].step}"
        parameters = f"int8_t *arena{more_parameters}"
        last_tick = max(each.last_tick for each in node.calls)
        function = StreamFunction(name, parameters, last_tick, turns, in_parts=node.receives)
        self._source.functions.append(function)
        return function

    def _whole(self, calls: _Position) -> KernelStatement:
        first = calls[0]
        out = self._address(calls, "out")
        given = {"out": out, "row": "0", "count": str(first.kernel.height)}
        macro = "TK_AFTER_LOOP_STEP" if self._passes > 1 else "TK_AFTER_STEP"
        hook = _call_text(macro, [self._step(calls), out, str(first.output_bytes)])
        return self._statement(calls, given, hook)

    def _band_function(self, first: Call) -> str:
        calls = self._positions[first]
        entry_reads = self._tables.entry_reads
        height = first.kernel.height
        band = first.variant.band
        full_rows = height - height % band
        count = (
            str(band) if full_rows == height else f"row < {full_rows} ? {band} : {height % band}"
        )
        if first.kernel.accumulators:
            bytes_made = f"row + count < {height} ? 0 : {first.output_bytes}"
        else:
            bytes_made = f"count{times(first.layouts['out'].row_bytes)}"

        out = self._address(calls, "out")
        arrays = {name: each.pointers for name, each in first.layouts.items() if each.pointers}
        pointing = [text for name in arrays for text in self._pointing(calls, name)]
        given = {name: name for name in ("out", "row", "count", *arrays)}
        hook = _call_text("TK_AFTER_BAND", [self._step(calls), "row", "out", bytes_made])
        statement = self._statement(calls, given, hook)
        function = BandFunction(
            name=step_name(first),
            parameters=f"int8_t *arena, int row{self._pass_parameter}",
            entry=self._tables.entry() if self._tables.entry_reads > entry_reads else None,
            count=count,
            out=out,
            pointer_arrays=arrays,
            pointing=pointing,
            statement=statement,
        )
        self._source.functions.append(function)
        return function.name

    def _statement(self, calls: _Position, given: Mapping[str, str], hook: str) -> KernelStatement:
        """`given` has the expressions for those parameters that depend on where the call is."""
        first = calls[0]
        alternatives, choices, uses = self._alternatives(calls)
        texts = []
        for alternative in alternatives:
            definition = alternative.calls[0].definition
            arguments = []
            for name in (parameter.name for parameter in definition.parameters):
                if name in given:
                    arguments.append(given[name])
                elif name in first.resident_arrays:
                    arguments.append(f"(const void *)({self._start(calls, name)})")
                elif name in first.offsets:
                    arguments.append(self._address(calls, name))
                else:
                    arguments.append(self._argument(alternative.calls, name, alternative.tables))
            texts.append(_call_text(definition.name, arguments))

        choice = None
        use = None
        if len(alternatives) > 1:
            choice = self._value(calls, "choice", choices)
            use = self._value(calls, "use", uses) if any(uses) else None
            self._tables.reads += sum(alternative.tables.reads for alternative in alternatives)
        steps = f"Step {first.step}"
        if len(calls) > 1:
            steps = f"Steps {first.step}, {calls[1].step}, ... {calls[-1].step}"
        comment = f"{steps}, {first.kernel.name}: {first.kernel.summary}"
        return KernelStatement(comment, texts, choice, use, hook)

    def _alternatives(self, calls: _Position) -> tuple[list[_Alternative], list[int], list[int]]:
        """The kernels at a position, which one each pass chooses, and which of its arguments."""
        kernels = list(dict.fromkeys(call.definition.name for call in calls))
        if len(kernels) == 1:
            return [_Alternative(list(calls), self._tables)], [], []
        choice_of = {name: choice for choice, name in enumerate(kernels)}
        alternatives = [
            _Alternative([], Tables(self._symbols, f"{self._name}_{name}", "use"))
            for name in kernels
        ]
        choices = []
        uses = []
        use_of: dict[tuple[int, ...], int] = {}
        for call in calls:
            choice = choice_of[call.definition.name]
            # A resident array is found by its offset in the arena, which goes by pass.
            names = [name for name in call.args if name not in call.resident_arrays]
            key = (choice, *(self._number(call, name) for name in names))
            if key not in use_of:
                use_of[key] = len(alternatives[choice].calls)
                alternatives[choice].calls.append(call)
            choices.append(choice)
            uses.append(use_of[key])
        return alternatives, choices, uses

    def _columns(self, calls: _Position) -> Iterator[list[int]]:
        """Every number at a position that may be looked up by pass."""
        first = calls[0]
        for name in first.offsets:
            yield [call.offsets[name] for call in calls]
        for name in first.row_tables:
            yield [self._number(call, f"{name}_rows") for call in calls]
        if len({call.definition.name for call in calls}) == 1:
            for name in first.args:
                yield [self._number(call, name) for call in calls]
        else:
            _, choices, uses = self._alternatives(calls)
            yield choices
            yield uses

    def _number(self, call: Call, name: str) -> int:
        """An argument's value, or for an array, where it starts in its constant."""
        value = call.args.get(name)
        return value if isinstance(value, int) else self._constants.place(call, name).start

    def _value(self, calls: _Position, label: str, values: Sequence[int]) -> Expression:
        return self._tables.value(f"step{calls[0].step}_{label}", values)

    def _step(self, calls: _Position) -> str:
        return str(self._value(calls, "number", [call.step for call in calls]))

    def _argument(self, calls: _Position, name: str, tables: Tables) -> str:
        first = calls[0]
        numbers = [self._number(call, name) for call in calls]
        label = f"step{first.step}_{name}"
        if isinstance(first.args.get(name), int):
            return str(tables.value(label, numbers))
        array: FlashArray = first.arrays[name]
        constant = self._constants.place(first, name).constant
        if not array.far:
            return tables.value(label, numbers).added_to(constant.name)
        start = tables.value(label, [number * array.values.itemsize for number in numbers])
        address = f"TK_ADDRESS_OF({constant.name})"
        return address if start == Expression(0) else f"{address} + (flash_address)({start})"

    def _start(self, calls: _Position, name: str) -> str:
        offsets = [call.offsets[name] for call in calls]
        return self._value(calls, name, offsets).added_to("arena")

    def _address(self, calls: _Position, name: str) -> str:
        """Where the band from `row` on is in a tensor, or where the scratch or accumulators are."""
        first = calls[0]
        layout = first.layouts.get(name)
        if layout and layout.scattered:
            return f"arena + read_offset({self._row_table(calls, name)} + row)"
        start = self._start(calls, name)
        if not layout or not layout.row_bytes or first.bands == 1:
            return start
        if layout.ring == first.variant.band:
            return start
        row = f"(unsigned)row % {layout.ring}" if layout.ring else "row"
        return f"{start} + {row}{times(layout.row_bytes)}"

    def _row_table(self, calls: _Position, name: str) -> str:
        return self._argument(calls, f"{name}_rows", self._tables)

    def _pointing(self, calls: _Position, name: str) -> Iterator[str]:
        """The calls that fill the array of row pointers of one input."""
        layout = calls[0].layouts[name]
        for run in layout.runs:
            top = f"row{times(layout.stride)}{plus(run.first)}"
            window = [f"{name}{plus(run.at)}", str(run.rows), top, str(layout.height)]
            if layout.scattered:
                yield _call_text("look_up_rows", [*window, "arena", self._row_table(calls, name)])
            else:
                kept = layout.ring or layout.height
                rows = [self._start(calls, name), str(layout.row_bytes), str(kept)]
                yield _call_text("point_at_rows", [*window, *rows])


def _call_text(function: str, arguments: Sequence[str]) -> str:
    lines = [f"{function}({arguments[0]}"]
    for argument in arguments[1:]:
        lines[-1] += ","
        if len(lines[-1]) + len(argument) < _LINE_WIDTH:
            lines[-1] += f" {argument}"
        else:
            lines.append(f"    {argument}")
    return "\n".join(lines) + ")"
