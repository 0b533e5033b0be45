"""Numbered requests over a line that may lose, damage, repeat or delay bytes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from tinykiln.device.failures import HangError, NoisyLineError, UnpluggedError
from tinykiln.device.protocol import Command, Reply, Request, Status

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 1.0
_LONGEST_FRAME = 256
#: The least time to allow for a request, with all its retries.
PATIENCE = 10.0


class Stream(Protocol):
    """The part of a serial port that is used. `read` gives up after a moment."""

    @property
    def in_waiting(self) -> int: ...
    def read(self, size: int, /) -> bytes: ...
    def write(self, data: bytes, /) -> int | None: ...


@dataclass(frozen=True)
class Pace:
    """How slow a device may be. It sets timeouts and the default number of samples."""

    bytes_per_second: float
    cycles_per_second: float
    seconds_to_start: float = 0


@dataclass(frozen=True)
class Line:
    """An open way to a device."""

    name: str
    stream: Stream
    pace: Pace
    #: Raises if the device is known to have failed, which an emulator can tell.
    check: Callable[[], None] = lambda: None
    clock: Callable[[], float] = time.monotonic
    #: Whether this run has put the firmware there, so that silence cannot mean that it is absent.
    just_programmed: bool = False


class Link:
    def __init__(self, line: Line) -> None:
        self.line = line
        self._number = 0
        self._received = b""
        self._noise = 0

    def exchange(
        self, request: Request, *, busy: float = 0, allow: float = 0, brief: bool = False
    ) -> Iterator[Reply]:
        """Yields any watched bytes, and then the reply.

        The device is expected to be `busy` for so many seconds. The request is repeated under the
        same number until it is answered, or has had `allow` more seconds than any other would.
        If it is `brief`, it is repeated only once.
        """
        self._number = (self._number + 1) % 256
        frame, now = request.encode(self._number), self.line.clock
        wire = (len(frame) + request.count) / self.line.pace.bytes_per_second
        wait = _FIRST_WAIT + wire + busy
        patience = 3 * wait if brief else PATIENCE + allow + 4 * wire
        deadline, self._noise = now() + patience, 0
        while now() < deadline:
            with self._transfer():
                self.line.stream.write(frame)
            again = min(now() + wait, deadline)
            while now() < again:
                for reply in self._replies(request.command):
                    yield reply
                    if reply.status != Status.WATCHED_BYTES:
                        return
                    again, deadline = now() + wait, now() + patience
            # A device that is starting may listen at any moment; any other is slower than thought.
            if request.command is not Command.HELLO:
                wait = max(wait, min(2 * wait, _LONGEST_WAIT))
        unanswered = f"{self.line.name} did not answer {request.command.name} in {patience:.0f} s"
        # A frame that merely stops short is the last word of firmware that hung.
        if self._noise > len(self._received):
            raise NoisyLineError(
                unanswered,
                evidence=[f"{self._noise:,} bytes came that were no intact frame"],
                hint="Check the cable and the baud rate, and that nothing else uses the port.",
            )
        raise HangError(
            unanswered,
            hint="The firmware may have hung or overwritten its own memory, or a cable be loose.",
        )

    def _replies(self, command: Command) -> Iterator[Reply]:
        self.line.check()
        with self._transfer():
            data = self.line.stream.read(max(1, self.line.stream.in_waiting))
        self._noise += len(data) - data.count(0)
        *frames, rest = (self._received + data).split(b"\0")
        self._received = rest[-_LONGEST_FRAME:]
        for frame in frames:
            if reply := Reply.decode(frame):
                self._noise = 0
                # The number alone could be that of a request from an earlier session.
                ours = (reply.number, reply.command) == (self._number, command)
                if ours or reply.status == Status.FAULT:
                    yield reply

    @contextmanager
    def _transfer(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.line.check()
            raise UnpluggedError(
                f"lost the connection to {self.line.name}",
                evidence=[str(error)],
                hint="It was unplugged, or another program is using it.",
            ) from error
