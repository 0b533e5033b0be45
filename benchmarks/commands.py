"""How long each command takes, through the command line, Python, make and pytest.

python -m benchmarks.commands MODELS [--write | --only WORD]

MODELS is a folder that has `ic.tflite`, `kws.tflite`, `vww.tflite` and `densenet_g4.tflite`
anywhere within it. The other inputs are generated.
"""

import argparse
import compileall
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.pages import ROOT, markdown_table, write_section

_MODELS = ("ic", "kws", "vww", "densenet_g4")
_TITLES = ("Command and input", "Empty cache", "Its CPU time", "Repeated", "Peak MiB")

_SCRIPT = """
import tinykiln

tinykiln.check("vww.tflite", "stm32f7").require()
"""
_TEST = """
def test_words(kiln):
    assert kiln.flash("kws.tflite").validate().passed
"""


class TimedCommand(NamedTuple):
    """A row of the table."""

    title: str
    input: str
    words: list[str]
    #: Whether to time it again, with what the first run left in the cache.
    repeated: bool = True


class CommandTime(NamedTuple):
    seconds: float
    #: Of all its processes and threads together.
    cpu_seconds: float
    #: Of its largest process.
    peak_mebibytes: float


def _tinykiln(shown: str, rest: str, input: str, *, repeated: bool = True) -> TimedCommand:
    """The table names the command by its `shown` words, and leaves out the `rest`."""
    words = [sys.executable, "-m", "tinykiln", *shlex.split(f"{shown} {rest}")]
    return TimedCommand(f"`{shown}`", input, words, repeated)


def _convert(model: str, data: str, input: str, shown: str = "convert") -> TimedCommand:
    """The generated models are not trained, so their accuracy is measured but not required."""
    output = f"{Path(model).stem}_int8.tflite"
    return _tinykiln(shown, f"{model} --data {data} --accept all -o {output}", input)


def _commands() -> list[TimedCommand]:
    """In the order that they run. Some read what an earlier one wrote."""
    board = "--board stm32f7"
    logmel = "convert --features logmel"
    sweep = "words_int8.tflite --threshold 0.5"
    python = sys.executable
    return [
        _tinykiln("--help", "", ""),
        _tinykiln("boards", "", ""),
        _tinykiln("hook cmake", "-o hook", ""),
        _convert("digits.keras", "samples.npz", "the digits, from Keras"),
        _convert("resnet_float.tflite", "images.npz", "ResNet, from float TFLite"),
        _convert("resnet.onnx", "images.npz", "ResNet, from ONNX"),
        _convert("deep.onnx", "images.npz", "the same, with 40 blocks"),
        _convert("words.onnx", "clips_1000", "1,000 WAV files", logmel),
        _convert("words.onnx", "clips_10000", "10,000 WAV files", logmel),
        _convert("gestures.onnx", "log_100000.csv", "a log of 100,000 lines"),
        _convert("gestures.onnx", "log_1000000.csv", "a log of 1,000,000 lines"),
        _tinykiln("check", f"vww.tflite {board}", "`vww`"),
        _tinykiln("check --optimize ram", f"vww.tflite {board}", "`vww`"),
        _tinykiln("check --optimize flash", f"vww.tflite {board}", "`vww`"),
        _tinykiln("check --optimize speed", f"ic.tflite {board}", "`ic`"),
        _tinykiln("export", f"vww.tflite {board} -o vww", "`vww`"),
        _tinykiln("export", f"densenet_g4.tflite {board} -o densenet", "`densenet_g4`"),
        _tinykiln("build", f"kws.tflite {board} -o firmware", "`kws`"),
        _tinykiln("flash --emulate", f"kws.tflite {board}", "`kws`"),
        _tinykiln("validate --emulate", f"kws.tflite {board}", "`kws`", repeated=False),
        _tinykiln("profile --emulate", f"kws.tflite {board}", "`kws`"),
        _tinykiln("monitor --recordings", f"minutes_6.wav {sweep}", "6 minutes", repeated=False),
        _tinykiln("monitor --recordings", f"minutes_60.wav {sweep}", "an hour", repeated=False),
        _tinykiln(
            "fit ds-cnn",
            f"--input 49x40 --classes 3 {board} --max-flash 64KiB -o fitted.keras",
            "49x40, in 64 KiB",
            repeated=False,
        ),
        _tinykiln(
            "train --epochs 1",
            "fitted.keras --features logmel --data clips_1000 --accept all -o trained.keras",
            "that network, on 1,000 WAV files",
            repeated=False,
        ),
        TimedCommand("`tinykiln.check` in Python", "`vww`", [python, "-c", _SCRIPT]),
        TimedCommand(
            "`pytest --emulate`",
            "`kws`",
            [python, "-m", "pytest", "test_words.py", "--emulate", *board.split()],
            repeated=False,
        ),
        TimedCommand(
            "`make flash EMULATE=1`", "the digits", ["make", "-C", str(ROOT), "flash", "EMULATE=1"]
        ),
    ]


def run_timed(words: list[str], folder: Path, cache: Path) -> CommandTime:
    """Exits with the command's output if that fails, since its time would then mean nothing."""
    environment = os.environ | {"TINYKILN_CACHE": str(cache)}
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{shlex.join(words)} failed:\n{output.read().decode(errors='replace')}")
    # Linux counts this in KiB.
    return CommandTime(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def _row(command: TimedCommand, folder: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        first = run_timed(command.words, folder, Path(cache))
        again = run_timed(command.words, folder, Path(cache)) if command.repeated else None
    return [
        f"{command.title}: {command.input}" if command.input else command.title,
        f"{first.seconds:.2f}",
        f"{first.cpu_seconds:.2f}",
        f"{again.seconds:.2f}" if again else "",
        f"{first.peak_mebibytes:,.0f}",
    ]


def _prepare(folder: Path, models: Path) -> None:
    for name in _MODELS:
        found = sorted(models.rglob(f"{name}.tflite"))
        if not found:
            sys.exit(f"{models} has no {name}.tflite")
        shutil.copy(found[0], folder)
    for name in ("digits.keras", "samples.npz"):
        shutil.copy(ROOT / "examples/digits" / name, folder)
    (folder / "test_words.py").write_text(_TEST, "utf-8")
    # A child's peak of memory starts at its parent's, so this process must stay small.
    generate = [sys.executable, "-m", "benchmarks.command_inputs", str(folder)]
    subprocess.run(generate, cwd=ROOT, check=True)
    # An installed package has its bytecode, even where Python is told to write none.
    compileall.compile_dir(ROOT / "converter", quiet=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", type=Path)
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--write", action="store_true", help="put the table in the manual")
    scope.add_argument("--only", default="", help="time only the commands that have this text")
    arguments = parser.parse_args()

    rows = []
    print(markdown_table(_TITLES, []))
    with tempfile.TemporaryDirectory() as folder:
        _prepare(Path(folder), arguments.models)
        for command in _commands():
            if arguments.only in shlex.join(command.words):
                rows.append(_row(command, Path(folder)))
                print(f"| {' | '.join(rows[-1])} |", flush=True)
    if arguments.write:
        write_section(ROOT / "docs/performance.md", "commands", markdown_table(_TITLES, rows))


if __name__ == "__main__":
    main()
