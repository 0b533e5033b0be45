"""Running a model on a device whose firmware is known to be the right one."""

import bisect
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

from tinykiln.device import chunks
from tinykiln.device.failures import (
    ClockError,
    CrashError,
    ExternalFlashError,
    HangError,
    NoFirmwareError,
    NoisyLineError,
    RefusedError,
    RestartError,
    WrongFirmwareError,
)
from tinykiln.device.link import Line, Link
from tinykiln.device.protocol import (
    CHECKSUM_BYTES,
    EXTERNAL_FLASH_FAULT,
    MAX_REPLY,
    NO_STEP,
    ClockFault,
    ReplyStatus,
    Request,
    RequestKind,
)
from tinykiln.device.workload import Workload
from tinykiln.errors import GateError, ToolError
from tinykiln.linking import Firmware, Identity
from tinykiln.linking.elf import symbols
from tinykiln.linking.firmware import BLOCK_SIZES
from tinykiln.model.graph import Array

#: How many times the estimate an invoke may take before it counts as hung.
_SLACK = 20
#: How many times over a faulty line may deliver the bytes of a watched step.
_MOST_REPEATS = 4
#: For each way to invoke, the way to push that traces or times the steps alike.
_PUSHES = {
    RequestKind.INVOKE: RequestKind.PUSH,
    RequestKind.INVOKE_TRACED: RequestKind.PUSH_TRACED,
    RequestKind.INVOKE_TIMED: RequestKind.PUSH_TIMED,
}

_SILENT_SKETCH_HINT = (
    "The firmware was written, so press the board's reset button and run `validate`. If it is "
    "still silent, check that this port is where its Arduino core sends `Serial`."
)
_FLASH_FIRST_HINT = "Run `tinykiln flash` first, and check the port and the board's baud rate."
_SILENT_HINT = (
    "The firmware was written, so check that this is the board's port, and that the UART, its "
    "pins and the clock in the board file are those of your board. Noise points to the clock."
)
#: For each clock that can fail to start, what to call it and what to do.
_CLOCK_FAULTS = {
    ClockFault.EXTERNAL_CLOCK: (
        "external clock (HSE)",
        "In a board file that `extends` this board, set `port.hse_bypass` to true for a clock "
        "signal or to false for a crystal, or set `port.hse_hz = 0` for the internal oscillator.",
    ),
    ClockFault.PLL: ("PLL", "Check that `port.hse_hz` is the frequency of the board's own clock."),
    ClockFault.VOLTAGE: (
        "voltage regulator",
        "Check the board's supply, and that its chip can run at `clock_hz`. Try a lower one.",
    ),
}


@dataclass(frozen=True)
class InvokeResult:
    """What one invoke gave."""

    outputs: tuple[bytes, ...]
    #: By the index of each step that was traced.
    checksums: Mapping[int, int]
    #: What the watched step wrote. Nothing acknowledges it, so compare it with its checksum.
    watched: bytes
    #: As the device counted them, with the work of tracing if there was any.
    cycles: int
    #: Those of the pushes that led up to it, which `cycles` leaves out if the input is a window.
    push_cycles: int = 0


class _Outcome(NamedTuple):
    """What some pushes or an invoke sent back."""

    watched: bytes = b""
    cycles: int = 0

    @classmethod
    def of(cls, payloads: Sequence[bytes]) -> Self:
        return cls(b"".join(payloads[:-1]), int.from_bytes(payloads[-1], "little"))


class Session:
    """A conversation with the runner in one device."""

    def __init__(self, link: Link, firmware: Firmware) -> None:
        self.firmware = firmware
        self.line_name = link.line.name
        self._link = link
        self._chunk = chunks.ChunkSize(link.line.clock)
        self._workload = Workload(firmware.library, link.line.pace)
        self._invoke_seconds = self._workload.invoke_seconds
        self._most_watched = _MOST_REPEATS * (self._workload.most_step_bytes + MAX_REPLY)
        #: The raw values that the runner holds from the last write, which need not be sent again.
        self._block = b""
        #: An estimate of the time that one traced sample takes.
        self.seconds_per_sample = self._workload.sample_seconds

    def reset(self) -> None:
        """Calls the model's `init`, which also clears its state."""
        self._ask(Request(RequestKind.INIT), busy=self._workload.init_seconds)

    @cached_property
    def checksum_capacity(self) -> int:
        """How many steps one invoke can trace, which is 0 for firmware without validation hooks.

        The device is asked, since a user's own firmware may have less room for them than ours.
        """
        steps = len(self.firmware.library.steps)
        if not self._lacks_room_for(steps):
            return steps
        return bisect.bisect_left(range(1, steps), True, key=self._lacks_room_for)

    def run(
        self,
        inputs: Sequence[Array],
        raw: Array | None = None,
        *,
        trace: bool = True,
        first_step: int = 0,
        watch: int = NO_STEP,
    ) -> InvokeResult:
        """One invoke, which traces as many steps as it can from `first_step` on, or else none.

        If it is traced, the step to `watch` also sends all that it writes. `raw` values are pushed
        in place of their input, and must be just those that make the invoke due.
        """
        library = self.firmware.library
        count = self.checksum_capacity if trace else 0
        traced = range(first_step, min(first_step + count, len(library.steps)))
        if traced:
            request = Request(RequestKind.INVOKE_TRACED, index=watch, offset=first_step)
        else:
            request = Request(RequestKind.INVOKE)
        pushes, invoke = self._invoke(inputs, raw, request)

        outputs = tuple(
            self._read(RequestKind.READ, index, tensor.nbytes)
            for index, tensor in enumerate(library.graph.outputs.values())
        )
        table = self._read(RequestKind.READ_STEPS, 0, CHECKSUM_BYTES * len(traced))
        checksums = dict(zip(traced, struct.unpack(f"<{len(traced)}H", table), strict=True))
        # Without a window, pushing runs the first layers, whose time belongs to the invoke.
        cycles = invoke.cycles + (0 if library.pushed_steps else pushes.cycles)
        return InvokeResult(
            outputs, checksums, pushes.watched + invoke.watched, cycles, pushes.cycles
        )

    def push(self, raw: Array) -> None:
        """Pushes raw values that are too few to make an invoke due."""
        self._push(raw, Request(RequestKind.PUSH))

    def time_steps(self, inputs: Sequence[Array], raw: Array | None = None) -> tuple[int, ...]:
        """The cycles of each step from a fresh state, or none if the firmware has no hooks.

        Those of a pushed step are for one row.
        """
        # A count of cycles takes the room of two checksums.
        at_once = (self.checksum_capacity + 1) // 2
        if at_once == 0:
            return ()
        library = self.firmware.library
        count = len(library.steps)
        cycles: list[int] = []
        for first in range(0, count, at_once):
            self.reset()
            self._invoke(inputs, raw, Request(RequestKind.INVOKE_TIMED, first))
            cycles += struct.unpack(
                f"<{at_once}I", self._read(RequestKind.READ_STEPS, 0, 4 * at_once)
            )
        if library.pushing:
            for step in range(library.pushed_steps):
                cycles[step] //= library.pushing.rows
        return tuple(cycles[:count])

    def stack_peak(self) -> int | None:
        """The painted high-water mark since reset, if the port keeps one."""
        peak = int.from_bytes(self._ask(Request(RequestKind.READ_STACK))[-1], "little")
        return peak if peak > 0 else None

    def hello(self) -> Identity:
        line = self._link.line
        try:
            hello = self._ask(Request(RequestKind.HELLO), allow=line.pace.seconds_to_start)
        except (HangError, NoisyLineError) as silence:
            is_sketch = self.firmware.board.port.architecture is None
            hint = _SILENT_SKETCH_HINT if is_sketch else _SILENT_HINT
            raise NoFirmwareError(
                f"no tinykiln firmware answers on {line.name}",
                evidence=silence.evidence,
                hint=hint if line.just_programmed else _FLASH_FIRST_HINT,
            ) from None
        return Identity.decode(hello[-1])

    def _lacks_room_for(self, checksums: int) -> bool:
        """The runner refuses a read that starts past the end of its table."""
        return self._refuses(Request(RequestKind.READ_STEPS, offset=CHECKSUM_BYTES * checksums))

    @property
    def _block_index(self) -> int:
        """The runner's block of raw values is written as if it were one more input."""
        return len(self.firmware.library.graph.inputs)

    @cached_property
    def _block_capacity(self) -> int:
        """The device is asked, by writes of no bytes, since a user's firmware may have less."""
        for size in BLOCK_SIZES[:-1]:
            if not self._refuses(Request(RequestKind.WRITE, self._block_index, offset=size)):
                return size
        return BLOCK_SIZES[-1]

    def _refuses(self, request: Request) -> bool:
        try:
            self._ask(request)
        except RefusedError:
            return True
        return False

    def _invoke(
        self, inputs: Sequence[Array], raw: Array | None, request: Request
    ) -> tuple[_Outcome, _Outcome]:
        """Returns what came of the pushes, and of the invoke."""
        pushing = self.firmware.library.pushing
        if raw is None and pushing and not pushing.has_window:
            # Such an input never exists whole, so there is nowhere to write it.
            raw = inputs[pushing.input]
        for index, array in enumerate(inputs):
            if raw is None or pushing is None or index != pushing.input:
                self._write(index, _little_endian(array))
        pushes = _Outcome()
        if raw is not None:
            pushes = self._push(raw, replace(request, command=_PUSHES[request.command]))
        return pushes, _Outcome.of(self._ask(request, busy=self._invoke_seconds))

    def _push(self, raw: Array, request: Request) -> _Outcome:
        """Writes each block and then has it pushed, so that no retry can push a value twice."""
        pushing = self.firmware.library.pushing
        assert pushing is not None and raw.dtype == pushing.raw
        data = _little_endian(raw)
        outcomes = []
        size = self._block_capacity
        row_bytes = pushing.hop * raw.itemsize
        if request.command != RequestKind.PUSH_TRACED and row_bytes <= size:
            # Firmware pushes whole rows, which is quicker. Only a traced run tries split ones.
            size -= size % row_bytes
        for start in range(0, len(data), size):
            block = data[start : start + size]
            if not self._block.startswith(block):
                self._block = b""
                self._write(self._block_index, block)
                self._block = block
            count = len(block) // raw.itemsize
            busy = self._workload.push_seconds(count)
            outcomes.append(_Outcome.of(self._ask(replace(request, count=count), busy=busy)))
        watched = b"".join(outcome.watched for outcome in outcomes)
        return _Outcome(watched, sum(outcome.cycles for outcome in outcomes))

    def _write(self, index: int, data: bytes) -> None:
        def request(offset: int, count: int) -> Request:
            return Request(RequestKind.WRITE, index, offset, count, data[offset : offset + count])

        self._in_chunks(request, len(data), chunks.SIZES[0])

    def _read(self, command: RequestKind, index: int, size: int) -> bytes:
        data = self._in_chunks(partial(Request, command, index), size, MAX_REPLY)
        if len(data) != size:
            raise ToolError(f"{self._link.line.name} sent {len(data)} bytes, not {size}")
        return data

    def _in_chunks(self, request: Callable[[int, int], Request], size: int, longest: int) -> bytes:
        """Makes a `request` for each offset and count in turn, and joins their payloads."""
        clock = self._link.line.clock
        payloads: list[bytes] = []
        offset = 0
        while offset < size:
            count = min(size - offset, longest, self._chunk.bytes)
            can_shrink = count > chunks.SIZES[-1]
            started = clock()
            try:
                payloads += self._ask(request(offset, count), brief=can_shrink)
            except (HangError, NoisyLineError):
                if not can_shrink:
                    raise
                self._chunk.lost(count, seconds=clock() - started)
            else:
                offset += count
                self._chunk.delivered()
        return b"".join(payloads)

    def _fault(self, address: int) -> ToolError:
        name = self._link.line.name
        if address in _CLOCK_FAULTS:
            part, hint = _CLOCK_FAULTS[ClockFault(address)]
            return ClockError(
                f"the firmware on {name} runs, but its {part} did not start", hint=hint
            )
        if address == EXTERNAL_FLASH_FAULT:
            return ExternalFlashError(
                f"the firmware on {name} runs, but its external flash did not start",
                hint="It must be a Micron N25Q or a Winbond W25Q, with the size and the pins that "
                "the board file gives. If it is, turn the board off and on again.",
            )
        functions = [symbol for symbol, span in symbols(self.firmware.elf) if address in span]
        return CrashError(
            f"the firmware on {name} crashed at {address:#x}",
            evidence=[f"that is in {function}" for function in functions[:1]],
            hint="It stays stopped until the board is reset or flashed.",
        )

    def _ask(
        self, request: Request, *, busy: float = 0, allow: float = 0, brief: bool = False
    ) -> list[bytes]:
        """Returns the payloads of any watched bytes and of the reply, or raises its failure."""
        name = self._link.line.name
        payloads = []
        size = 0
        for last in self._link.exchange(
            request, busy=busy, allow=allow + _SLACK * busy, brief=brief
        ):
            payloads.append(last.payload)
            size += len(last.payload)
            # Watched bytes put off the deadline, so a loop that sends them must be ended here.
            if size > self._most_watched:
                raise HangError(f"{name} sent more of a layer than it has, and did not finish")
        if last.status == ReplyStatus.FAULT:
            raise self._fault(int.from_bytes(last.payload, "little"))
        if last.status == ReplyStatus.RESTARTED:
            raise RestartError(
                f"{name} restarted in mid-run", hint="Check its power supply and its cable."
            )
        if last.status == ReplyStatus.MODEL_FAILED:
            raise ToolError(f"{request.command.name} failed on {name}")
        if last.status == ReplyStatus.STALE_WEIGHTS:
            raise ExternalFlashError(
                f"the weights in the external flash of {name} are stale or missing",
                evidence=["their checksum is not the one that the firmware was built with"],
                hint="Run `tinykiln flash` with the same model and options, or write both .bin "
                "files of `build`. If they were just written, try a lower external_flash.clock_hz.",
            )
        if last.status == ReplyStatus.OUT_OF_STEP:
            when = "early" if request.command in _PUSHES.values() else "late"
            raise GateError(
                f"on {name} an invoke falls due too {when} for the values that were pushed",
                hint="Firmware that is being validated must not push, or set a stride, itself.",
            )
        if last.status != ReplyStatus.DONE:
            raise RefusedError(f"{request.command.name} was refused on {name}")
        return payloads


def _little_endian(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder("<")).tobytes()


def connect(line: Line, firmware: Firmware) -> Session:
    """Greets the device until it answers, and refuses any firmware but the one expected."""
    session = Session(Link(line), firmware)
    found = session.hello()
    wanted = firmware.identity
    if found == wanted:
        return session
    if found.version != wanted.version:
        cause = f"speaks protocol version {found.version}, not {wanted.version}"
    elif found.board != wanted.board:
        cause = (
            f"is for the board {found.board.decode(errors='replace')}, not {firmware.board.name}"
        )
    elif found.model != wanted.model:
        cause = f"holds another model: its hash is {found.model.hex()}, not {wanted.model.hex()}"
    else:
        cause = "holds this model, but compiled with other options or by another tinykiln"
    raise WrongFirmwareError(
        f"the firmware on {line.name} {cause}",
        hint="Run `tinykiln flash` with the same model and options.",
    )
