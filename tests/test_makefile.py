"""What the Makefile runs, with a stand-in for Python that only writes down its arguments."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.firmware import fake_program

ROOT = Path(__file__).parents[1]


@pytest.fixture
def make(tmp_path):
    folder = tmp_path / "a checkout"
    script = '[ "$1" = -c ] && echo yes && exit; printf "%s|" "$@" >> log; echo >> log'
    python = fake_program(folder / ".venv/bin", "python", script)
    shutil.copy(ROOT / "Makefile", folder)

    def run(*words):
        command = ["make", "-C", folder, f"PYTHON={python}", *words]
        subprocess.run(command, env={"PATH": os.environ["PATH"]}, check=True, capture_output=True)
        return [line.split("|")[2:-1] for line in (folder / "log").read_text().splitlines()]

    return run


def test_the_first_readme_command_gets_the_boards_tools_before_tensorflow(make):
    base, setup, tensorflow, flash = make("flash", "BOARD=stm32f7", "EMULATE=1")
    assert base == [".venv", "--board=stm32f7", f"--model={flash[-1]}", "--base-first"]
    assert setup == ["setup", "--board=stm32f7", "--for", "emulate"]
    assert tensorflow == [".venv", f"--model={flash[-1]}"]
    assert flash[:3] == ["flash", "--emulate", "--board=stm32f7"]
    for path in (flash[3].removeprefix("--data="), flash[-1]):
        assert (ROOT / path).is_file()


def test_a_models_path_stays_text(make):
    model = 'my models/it\'s $(HOME) `a`; "b".TFLITE'
    base, setup, rest, check = make("check", f"MODEL={model}")
    assert (base[2:], setup[-1]) == ([rest[1], "--base-first"], "build")
    assert rest == [".venv", f"--model={model}"]
    assert check == ["check", "--board=stm32f7", "--", model]


def test_a_real_board_gets_its_programmer_and_port(make):
    _, setup, _, flash = make("flash", "EMULATE=0", "PORT=COM 3", "MODEL=m.h5", "DATA=my data")
    assert setup[-1] == "flash"
    assert flash == ["flash", "--port=COM 3", "--board=stm32f7", "--data=my data", "--", "m.h5"]


def test_a_python_that_is_too_old_is_refused_before_anything_runs(make, tmp_path):
    old = fake_program(tmp_path, "python3", "echo")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        make("flash", f"PYTHON={old}")
    assert b"Python 3.11 to 3.14 is needed" in failure.value.stderr
    assert not (tmp_path / "a checkout/log").exists()
