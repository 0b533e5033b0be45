"""The `kiln` fixture. See docs/bench.md.

Every pytest run in the environment loads this module, so it imports nothing that pytest has not.
It adds an option only if that was typed and no other plugin or conftest file has one of its name.
"""

import argparse
import os
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from tinykiln.errors import TinykilnError

if TYPE_CHECKING:
    from tinykiln.pytest_plugin.fixture import Kiln

_OPTIONS: dict[str, dict[str, Any]] = {
    "--board": {"metavar": "BOARD", "help": "a board or a board file; repeat it for several"},
    "--port": {"metavar": "PORT", "help": "its serial port or pyserial URL"},
    "--probe": {"metavar": "SERIAL", "help": "the serial number of its probe"},
    "--bench": {"metavar": "FILE", "help": "the attached boards; without --board, every kind runs"},
    "--emulate": {"action": "store_true", "help": "run the firmware in an emulator"},
}
#: The values of each option that was typed, whoever it belongs to.
_TYPED = pytest.StashKey[dict[str, list[str | None]]]()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    """Options are added after the conftest files have added theirs: a second `--port` is fatal."""
    typed = _read(args)
    early_config.stash[_TYPED] = typed
    # Until an option is known, its value passes for a test path, and would hide conftest files.
    paths = early_config.known_args_namespace.file_or_dir
    for option, values in typed.items():
        for value in values:
            if option != "--emulate" and value in paths and _is_free(parser, option):
                paths.remove(value)
    yield
    asks_for_help = "-h" in args or "--help" in args
    for option in _OPTIONS if asks_for_help else typed:
        if _is_free(parser, option):
            group = parser.getgroup("tinykiln", "models on boards (tinykiln)")
            group.addoption(option, dest=_destination(option), **_OPTIONS[option])


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """pytest looks for its settings before it loads plugins, beside any word that is a path.

    After `--port /dev/ttyACM0` it has looked in /dev, so it starts again with `--port=...`.
    """
    invocation = config.invocation_params
    words: list[str] = []
    for word in invocation.args:
        if words and _misleads(config, words[-1], word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    if len(words) == len(invocation.args):
        return None
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        capture.stop_global_capturing()
    return pytest.main(words, list(invocation.plugins or ()))


def _destination(option: str) -> str:
    return f"tinykiln_{option.removeprefix('--')}"


def _misleads(config: pytest.Config, option: str, value: str) -> bool:
    """Whether this is an option of ours, with a value that pytest took for a path elsewhere."""
    takes_value = "metavar" in _OPTIONS.get(option, ())
    if not takes_value or _destination(option) not in config.option:
        return False
    outside = os.path.isabs(value) or value.startswith("..")  # noqa: PTH117
    return outside and os.path.exists(value)  # noqa: PTH110 (never raises)


def _read(args: list[str]) -> dict[str, list[str | None]]:
    if not any(word.partition("=")[0] in _OPTIONS for word in args):
        return {}
    reader = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in _OPTIONS:
        reader.add_argument(option, dest=option, nargs="?", action="append")
    found, _ = reader.parse_known_args(args)
    return {option: values for option, values in vars(found).items() if values}


def _is_free(parser: pytest.Parser, option: str) -> bool:
    """Whether nobody else has added this option."""
    try:
        _, unknown = parser.parse_known_and_unknown_args([option, "0"])
    except pytest.UsageError:
        return False
    return option in unknown


def _last(config: pytest.Config, option: str) -> str | None:
    return config.stash.get(_TYPED, {}).get(option, [None])[-1]


def _bench(config: pytest.Config) -> str | None:
    """The bench file by its full path, since a test may change the current folder."""
    path = _last(config, "--bench") or os.environ.get("TINYKILN_BENCH")
    return str(config.invocation_params.dir / path) if path else None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test runs once on each board. Its id names the board, and so does its JUnit entry."""
    if "kiln_board" not in metafunc.fixturenames:
        return
    typed = metafunc.config.stash.get(_TYPED, {})
    bench = _bench(metafunc.config)
    boards = [board for board in typed.get("--board", ()) if board]
    if bench and not boards:
        from tinykiln.device import Bench

        try:
            boards = [board.name for board in Bench.read(bench).boards]
        except TinykilnError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
    # An empty list would skip the test.
    if boards:
        metafunc.parametrize("kiln_board", list(dict.fromkeys(boards)), indirect=True)


@pytest.fixture
def kiln_board(request: pytest.FixtureRequest) -> str | None:
    """The name of the board that this test runs on, or the path of its file."""
    return getattr(request, "param", None)


@pytest.fixture
def kiln(request: pytest.FixtureRequest, kiln_board: str | None) -> Iterator["Kiln"]:
    """`kiln.flash(model)` puts a model on the board, which stays locked until the test ends."""
    from tinykiln.pytest_plugin.fixture import Kiln

    config = request.config
    board = kiln_board
    if board and (config.invocation_params.dir / board).is_file():
        board = str(config.invocation_params.dir / board)
    fixture = Kiln(
        board,
        port=_last(config, "--port"),
        probe=_last(config, "--probe"),
        bench=_bench(config),
        emulate="--emulate" in config.stash.get(_TYPED, {}),
        properties=request.node.user_properties,
    )
    with fixture:
        yield fixture
