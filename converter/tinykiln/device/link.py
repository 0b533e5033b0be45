"""Numbered requests over a line that may lose, damage, repeat or delay bytes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from tinykiln.device.failures import HangError, NoisyLineError, UnpluggedError
from tinykiln.device.protocol import Reply, ReplyStatus, Request, RequestKind
from tinykiln.errors import ToolError

#: The seconds before a request is repeated. The wait doubles from the first up to the longest.
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 1.0
_LONGEST_FRAME = 256
#: A request's number is one byte.
_REQUEST_NUMBERS = 256
#: The least number of seconds to allow for a request, with all its retries.
PATIENCE = 10.0


class SerialStream(Protocol):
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
    """An open connection to a board or an emulator."""

    name: str
    stream: SerialStream
    pace: Pace
    #: Raises if the device is known to have failed, which an emulator can tell.
    check: Callable[[], None] = lambda: None
    clock: Callable[[], float] = time.monotonic
    #: Whether this run has put the firmware there, so that silence cannot mean that it is absent.
    just_programmed: bool = False


class Link:
    """Sends requests over a line, and repeats each until it is answered."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self._number = 0
        #: The start of a frame whose end has not come yet.
        self._partial_frame = b""
        #: The bytes that have come since the last intact frame, or since the request was sent.
        self._noise = 0

    def exchange(
        self, request: Request, *, busy: float = 0, allow: float = 0, brief: bool = False
    ) -> Iterator[Reply]:
        """Yields any watched bytes, and then the reply.

        The device is expected to be `busy` for so many seconds. The request is repeated under the
        same number until it is answered, or has had `allow` more seconds than any other would.
        If it is `brief`, it is repeated only once.
        """
        self._number = (self._number + 1) % _REQUEST_NUMBERS
        self._noise = 0
        frame = request.encode(self._number)
        now = self.line.clock
        wire_seconds = (len(frame) + request.count) / self.line.pace.bytes_per_second
        wait = _FIRST_WAIT + wire_seconds + busy
        # Three waits are the first and the doubled second. Four wire times leave room for repeats.
        patience = 3 * wait if brief else PATIENCE + allow + 4 * wire_seconds
        deadline = now() + patience
        while now() < deadline:
            with self._transfer():
                self.line.stream.write(frame)
            repeat_at = min(now() + wait, deadline)
            while now() < repeat_at:
                for reply in self._replies(request.command):
                    yield reply
                    if reply.status != ReplyStatus.WATCHED_BYTES:
                        return
                    repeat_at = now() + wait
                    deadline = now() + patience
            # A device that is starting may listen at any moment; any other is slower than thought.
            if request.command is not RequestKind.HELLO:
                wait = max(wait, min(2 * wait, _LONGEST_WAIT))
        raise self._unanswered(request.command, patience)

    def _unanswered(self, command: RequestKind, seconds: float) -> ToolError:
        message = f"{self.line.name} did not answer {command.name} in {seconds:.0f} s"
        # A frame that only stops short is not noise: firmware hung while it was sending that.
        if self._noise > len(self._partial_frame):
            return NoisyLineError(
                message,
                evidence=[f"{self._noise:,} bytes came that were no intact frame"],
                hint="Check the cable and the baud rate, and that nothing else uses the port.",
            )
        return HangError(
            message,
            hint="The firmware may have hung or overwritten its own memory, or a cable be loose.",
        )

    def _replies(self, command: RequestKind) -> Iterator[Reply]:
        """Reads what has come, and yields the intact replies to the current request."""
        self.line.check()
        with self._transfer():
            data = self.line.stream.read(max(1, self.line.stream.in_waiting))
        self._noise += len(data) - data.count(0)
        *frames, rest = (self._partial_frame + data).split(b"\0")
        self._partial_frame = rest[-_LONGEST_FRAME:]
        for frame in frames:
            if reply := Reply.decode(frame):
                self._noise = 0
                # The number alone could be that of a request from an earlier session.
                ours = reply.number == self._number and reply.command == command
                if ours or reply.status == ReplyStatus.FAULT:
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
