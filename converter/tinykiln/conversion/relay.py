"""Shows the progress of the worker's tasks in the process that called it.

The worker adds a line to a file for each event, and the caller acts on the lines as they come.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from tinykiln import progress


@contextmanager
def sending(path: Path) -> Iterator[None]:
    """Within it, every task is written to the file."""
    with path.open("ab", buffering=0) as file:

        def send(*event: object) -> None:
            file.write(f"{json.dumps(event)}\n".encode())

        @contextmanager
        def display(title: str, total: float | None) -> Iterator[progress.Advance]:
            send("start", title, total)
            try:
                yield lambda amount: send("advance", float(amount))
            finally:
                send("end")

        with progress.shown_on(display):
            yield


class TaskReceiver:
    """Shows the tasks in a file that `sending` writes to. Each lies within the one before it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._partial_line = b""
        self._tasks: list[tuple[ExitStack, progress.Advance]] = []

    def catch_up(self) -> None:
        *lines, self._partial_line = (self._partial_line + self._file.read()).split(b"\n")
        for line in lines:
            match json.loads(line):
                case ["start", title, total]:
                    shown = ExitStack()
                    self._tasks.append((shown, shown.enter_context(progress.task(title, total))))
                case ["advance", amount]:
                    _, advance = self._tasks[-1]
                    advance(amount)
                case ["end"]:
                    self._end_innermost()

    def close(self) -> None:
        """Ends the tasks that a worker has left unfinished."""
        while self._tasks:
            self._end_innermost()

    def _end_innermost(self) -> None:
        shown, _ = self._tasks.pop()
        shown.close()
