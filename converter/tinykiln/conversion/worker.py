"""Runs an importer in a process of its own, the worker.

A runtime such as TensorFlow or LiteRT may take seconds to import, print pages, and on some models
abort the process. `call` is the caller's side, and `_serve` is the worker's. They exchange files in
a scratch folder.
"""

import ctypes
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from importlib import util
from pathlib import Path
from typing import Any, NoReturn, Protocol

from tinykiln.conversion import dependencies, installation, relay
from tinykiln.conversion.importers import Importer
from tinykiln.conversion.job import ModelFile
from tinykiln.errors import TinykilnError, ToolError

_COMMAND = ("-P", "-m", "tinykiln.conversion.worker")
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "KERAS_BACKEND": "tensorflow",
    "PYTHONHASHSEED": "0",
    # oneDNN's results vary with the processor, and with them the report.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_USE_LEGACY_KERAS": "0",
}

_REQUEST = "request.pickle"
#: Written once the runtime has been imported. A worker that dies sooner has not seen the model.
_STARTED = "started"
_ANSWER = "answer.pickle"
_LOG = "log.txt"
_TASKS = "tasks.jsonl"
_SECONDS_BETWEEN_LOOKS = 0.05

#: From Linux's prctl.h.
_PR_SET_PDEATHSIG = 1
#: The status of a process that SIGKILL ended, which is how Linux answers a lack of memory.
_KILLED = -9


class ModelJob(Protocol):
    """Anything that can be pickled, and that says which model it is about."""

    @property
    def model(self) -> ModelFile: ...


def call(importer: Importer, job: ModelJob, scratch: Path) -> Any:
    """Returns what the importer's function makes of the job, or raises its error."""
    if util.find_spec(importer.modules[0]) is None:
        raise installation.missing(importer.runtime, f"converting {job.model.name}", importer)
    (scratch / _REQUEST).write_bytes(pickle.dumps((importer, job)))
    (scratch / _STARTED).unlink(missing_ok=True)
    (scratch / _ANSWER).unlink(missing_ok=True)
    (scratch / _TASKS).write_bytes(b"")

    environment = os.environ | _ENVIRONMENT | {"TMPDIR": str(scratch)}
    if job.model.namespace:
        # The layers of a model in memory may import whatever the caller can.
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [sys.executable, *_COMMAND, str(scratch)]
    with (
        (scratch / _LOG).open("wb") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
        ) as process,
    ):
        try:
            status = _wait_showing_progress(process, scratch / _TASKS)
        finally:
            process.kill()

    if status != 0 or not (scratch / _ANSWER).exists():
        raise _crash(importer, job.model.name, status, scratch)
    answer = pickle.loads((scratch / _ANSWER).read_bytes())
    if isinstance(answer, TinykilnError):
        raise answer
    return answer


def _wait_showing_progress(process: subprocess.Popen[bytes], tasks: Path) -> int:
    with tasks.open("rb") as file, closing(relay.TaskReceiver(file)) as receiver:
        while process.poll() is None:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            receiver.catch_up()
    return process.returncode


def _crash(importer: Importer, name: str, status: int, scratch: Path) -> TinykilnError:
    cause = f"exit status {status}"
    if status < 0:
        cause = signal.strsignal(-status) or cause
    log = (scratch / _LOG).read_text(errors="replace")
    last_lines = [line.strip()[:200] for line in log.splitlines() if line.strip()][-3:]
    # A status above 0 is that of an exception, which is no fault of the model's.
    error = importer.crash if status < 0 and status != _KILLED else ToolError
    if status == _KILLED:
        hint = "It may have run out of memory."
    elif not (scratch / _STARTED).exists():
        evidence = [*last_lines, f"Python ended with: {cause}"]
        return installation.broken(importer.runtime, evidence, importer)
    else:
        hint = importer.after_a_crash
    return error(
        f"{importer.runtime} crashed while converting {name}: {cause}",
        evidence=last_lines,
        hint=hint,
    )


def _serve(scratch: Path) -> NoReturn:
    _end_with_the_caller()
    importer, job = pickle.loads((scratch / _REQUEST).read_bytes())
    try:
        for module in importer.modules:
            installation.require(module, importer)
        work = pkgutil.resolve_name(importer.function)
        (scratch / _STARTED).touch()
        with (
            relay.sending(scratch / _TASKS),
            dependencies.recorded(scratch, runs_user_code=job.model.trusted),
        ):
            answer = work(job)
    except TinykilnError as error:
        answer = error
    (scratch / _ANSWER).write_bytes(pickle.dumps(answer))
    # TensorFlow would take a second to shut down.
    os._exit(0)


def _end_with_the_caller() -> None:
    """The caller holds our standard input open, so it closes however the caller ends."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait_for_the_end() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=wait_for_the_end, daemon=True).start()
    if sys.platform == "linux":
        # No thread runs while TensorFlow's converter holds the interpreter lock, which it can do
        # for minutes. Linux ends the process even then.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
