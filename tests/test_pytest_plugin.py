import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.firmware import firmware_of, small_cnn, with_wrong_weight
from tests.support.remote import served
from tinykiln import device

ON_A_BOARD = """
import numpy as np

def test_model(kiln):
    device = kiln.flash("m.tflite")
    assert abs(device.infer(np.zeros((12, 12))).sum() - 1) < 0.02
    device.validate(np.random.default_rng(0).integers(-128, 128, (8, 12, 12, 1), np.int8))
    if device.board.name == "atmega328p":
        assert device.cycles > 1000
        assert 0 < device.stack_peak <= device.budget.ram.parts["stack"]
"""


@pytest.fixture(autouse=True)
def _in_a_users_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(small_cnn())
    Path("test_it.py").write_text(ON_A_BOARD)


def run_pytest(words, status):
    """The cases of its JUnit XML."""
    command = [sys.executable, "-m", "pytest", "--junitxml=out.xml", "-Werror", *words.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return {case.get("name"): case for case in ElementTree.parse("out.xml").iter("testcase")}


def properties(case):
    return {each.get("name"): each.get("value") for each in case.iter("property")}


def bench(**servers):
    tables = (
        f'[{name}]\nboard = "host"\nport = "{server.url}"\nprogram = ["true"]\n'
        for name, server in servers.items()
    )
    Path("bench.toml").write_text("".join(tables))


def test_a_test_runs_on_each_board_and_its_figures_reach_junit():
    cases = run_pytest("--board atmega328p --board=host --emulate", 0)
    uno, host = (properties(cases[f"test_model[{name}]"]) for name in ("atmega328p", "host"))
    assert (uno["emulator"], uno["samples"], uno["wrong_bytes"]) == ("simavr", "8", "0")
    assert int(uno["cycles"]) > int(uno["stack_peak"]) > 0
    assert "cycles" not in host


def test_a_test_is_warned_if_its_firmware_has_no_room_for_validation_hooks():
    Path("test_it.py").write_text("""
import pytest, tinykiln

def test_model(kiln):
    options = tinykiln.BuildOptions(max_flash=tinykiln.check("m.tflite", "host").flash.used)
    with pytest.warns(pytest.PytestWarning, match="outputs alone"):
        kiln.flash("m.tflite", options=options).validate(2)
""")
    (case,) = run_pytest("--board host", 0).values()
    assert properties(case)["layer_checksums"] == "0"


@pytest.mark.parametrize(
    ("words", "cause"), [("", "needs a board"), ("--board host --port /dev/absent", "cannot open")]
)
def test_a_missing_board_fails_and_never_skips(words, cause):
    (case,) = run_pytest(words, 1).values()
    assert cause in case.find("failure").get("message")


def test_a_port_that_exists_does_not_hide_the_projects_settings():
    Path("pytest.ini").write_text("[pytest]\npython_functions = check_*")
    Path("test_it.py").write_text("def check_it(kiln): kiln.flash('m.tflite', program=False)")
    with device.emulate(firmware_of(small_cnn(), "host")) as line:
        line.stream.close()
        assert list(run_pytest(f"--board host --port {line.stream.port}", 0)) == ["check_it[host]"]


def test_a_mismatch_fails_the_test_without_an_assert(tmp_path):
    firmware = with_wrong_weight(firmware_of(small_cnn(), "host"), "middle", tmp_path / "copy")
    with served(firmware, "socket") as server:
        bench(only=server)
        (case,) = run_pytest("--bench bench.toml", 1).values()
    assert "first at middle" in case.find("failure").get("message")
    assert Path(properties(case)["replay"]).is_file()


def test_parallel_workers_share_a_bench_and_never_a_board():
    # Each test holds its board until both boards have been in use at once.
    Path("test_it.py").write_text("""
import pathlib, time, pytest

@pytest.mark.parametrize("turn", range(6))
def test_model(kiln, turn):
    kiln.flash("m.tflite").validate(2)
    pathlib.Path(f"{turn}.began").touch()
    deadline = time.monotonic() + 60
    while len(list(pathlib.Path().glob("*.began"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.05)
""")
    firmware = firmware_of(small_cnn(), "host")
    with served(firmware) as left, served(firmware) as right:
        bench(left=left, right=right)
        cases = run_pytest("--bench bench.toml -n 3", 0)
    assert [properties(case)["samples"] for case in cases.values()] == ["2"] * 6
    assert 0 < left.connections == 6 - right.connections < 6
    assert not (left.crowded or right.crowded)


def test_another_project_keeps_its_options_and_imports_nothing_of_ours():
    Path("tests/late").mkdir(parents=True)
    Path("tests/conftest.py").write_text("""
def pytest_addoption(parser):
    parser.addoption("--port", type=int)
    parser.addoption("--board", action="store_true")
""")
    Path("tests/late/conftest.py").write_text("""
def pytest_addoption(parser):
    parser.addoption("--emulate")
""")
    Path("tests/late/test_theirs.py").write_text("""
import sys

def test_theirs(pytestconfig):
    assert (pytestconfig.option.port, pytestconfig.option.board) == (80, True)
    ours = {name for name in sys.modules if name.startswith(("tinykiln", "numpy", "serial"))}
    assert ours == {"tinykiln", "tinykiln.errors", "tinykiln.pytest_plugin"}
""")
    assert list(run_pytest("--board tests --port 80", 0)) == ["test_theirs"]
