import platform
import re
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.firmware import fake_program
from tinykiln import computer
from tinykiln.errors import ToolError
from tinykiln.tools import bootstrap

ROOT = Path(__file__).parents[2]
VENV = Path(".venv")


@pytest.fixture
def installs(tmp_path, monkeypatch):
    """Gives the commands that a stand-in environment's pip has been given so far."""
    monkeypatch.chdir(tmp_path)
    for name in ("pyproject.toml", "constraints.txt", "log"):
        Path(name).touch()

    def create(directory, **_):
        Path("version").write_text(computer.python_version())
        script = 'if [ "$1" = -c ]; then cat version; else echo "$@" >> log; [ ! -e offline ]; fi'
        fake_program(directory / "bin", "python", script)

    monkeypatch.setattr(bootstrap.venv, "create", create)
    return lambda: [line for line in Path("log").read_text().splitlines() if "-m pip" in line]


def test_our_source_is_compiled_once_as_pip_would_a_copy_of_it(installs):
    bootstrap.bootstrap(VENV, "")
    last_command = Path("log").read_text().splitlines()[-1]
    assert last_command == f"-m compileall -q {Path(computer.__file__).parent}"


def test_pip_runs_again_only_when_more_is_needed(installs):
    steps = [("", 1), ("", 1), ("keras", 2), ("", 2), ("litert", 2), ("onnx", 3), ("keras", 3)]
    for extra, count in [*steps, ("dev", 4), ("onnx", 4)]:
        bootstrap.bootstrap(VENV, extra)
        assert len(installs()) == count
    assert all("--constraint constraints.txt" in command for command in installs())


def test_platformio_is_installed_only_for_a_board_that_needs_it(installs, monkeypatch):
    Path("mine.toml").write_text("# Ours\nextends = 'pio:esp32dev'\n")
    assert bootstrap.needs_platformio("mine.toml")
    for board, last in ("stm32f7", "."), ("pio:pico", ".[platformio]"):
        monkeypatch.setattr(sys, "argv", ["bootstrap", str(VENV), f"--board={board}"])
        bootstrap._main()
        assert installs()[-1].endswith(f"--editable {last}")


@pytest.mark.parametrize("file", ["pyproject.toml", "constraints.txt", "version"])
def test_pip_runs_again_for_other_requirements_or_another_python_and_on_the_way_back(
    installs, file
):
    bootstrap.bootstrap(VENV, "keras")
    before = Path(file).read_text()
    Path(file).write_text("3.13" if before == "3.14" else "3.14")
    bootstrap.bootstrap(VENV, "")
    Path(file).write_text(before)
    bootstrap.bootstrap(VENV, "keras")
    assert len(installs()) == 3


def test_an_installation_that_failed_does_not_pass_for_the_one_before(installs):
    bootstrap.bootstrap(VENV, "")
    Path("offline").touch()
    with pytest.raises(ToolError, match="pip could not"):
        bootstrap.bootstrap(VENV, "keras")
    Path("offline").unlink()
    bootstrap.bootstrap(VENV, "")
    assert len(installs()) == 3


def test_base_first_leaves_tensorflow_for_later(installs):
    bootstrap.bootstrap(VENV, "keras", base_first=True)
    assert installs()[0].endswith("--editable .")


@pytest.mark.parametrize(
    ("system", "machine", "python", "cause"),
    [
        ("Linux", "x86_64", "3.15", "needs Python 3.11 to 3.14, and this is 3.15"),
        ("Linux", "x86_64", "3.13t", "this is 3.13t"),
        ("Darwin", "x86_64", "3.12", "not published for x86-64 macOS"),
        ("Linux", "armv7l", "3.11", "not published for armv7l Linux"),
    ],
)
def test_where_tensorflow_cannot_run_that_is_said_first_and_a_tflite_still_works(
    installs, monkeypatch, system, machine, python, cause
):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(computer, "python_version", lambda: python)
    with pytest.raises(ToolError, match=cause):
        bootstrap.bootstrap(VENV, "keras", base_first=True)
    assert not VENV.exists()
    bootstrap.bootstrap(VENV, "")
    assert len(installs()) == 1


def test_a_python_without_ensurepip_gets_its_debian_package(installs, monkeypatch):
    asked = []
    monkeypatch.setitem(sys.modules, "ensurepip", None)
    monkeypatch.setattr(bootstrap.apt, "install", asked.extend)
    bootstrap.bootstrap(VENV, "")
    assert asked == [f"python3.{sys.version_info.minor}-venv"]


def applicable(lines, **environment):
    """The requirements, by name, whose markers hold on such a computer."""
    environment = default_environment() | environment
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    return [each for each in requirements if not each.marker or each.marker.evaluate(environment)]


def project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("python", computer.TESTED_PYTHONS)
def test_the_constraints_pin_every_dependency_within_its_bounds_and_name_no_host(python):
    """If this fails after a change to pyproject.toml, run `make constraints`."""
    text = (ROOT / "constraints.txt").read_text()
    assert not re.search(r"://|^-|@", text, re.MULTILINE)
    version = {"python_version": python, "python_full_version": f"{python}.0"}
    pins = {
        canonicalize_name(pin.name): str(pin.specifier).removeprefix("==")
        for pin in applicable(text.splitlines(), **version)
    }
    extras = project()["optional-dependencies"]
    wanted = project()["dependencies"] + [line for extra in extras.values() for line in extra]
    for requirement in applicable(wanted, **version):
        if requirement.name != "tinykiln":
            pinned = pins[canonicalize_name(requirement.name)]
            assert requirement.specifier.contains(pinned, prereleases=True), requirement


def test_the_keras_extra_keeps_out_the_numpy_on_which_tensorflow_fails_to_import():
    extra = applicable(project()["optional-dependencies"]["keras"])
    [numpy] = [each for each in extra if each.name == "numpy"]
    assert "2.5.5" in numpy.specifier
    assert "2.6.0" not in numpy.specifier


@pytest.mark.parametrize(
    ("system", "machine"),
    [("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64"), ("Darwin", "x86_64")],
)
def test_development_asks_only_for_what_is_published_for_the_computer(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    lines = project()["optional-dependencies"]["dev"]
    extra = applicable(lines, sys_platform=system.lower(), platform_machine=machine)
    names = {each.name for each in extra}
    assert ("tflite-micro" in names) == (computer.system() == computer.MAIN_SYSTEM)
    has_keras = any("keras" in each.extras for each in extra)
    assert has_keras == (computer.why_unpublished("TensorFlow", "3.11") is None)
