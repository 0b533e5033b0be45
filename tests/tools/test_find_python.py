"""The choice of a Python, among real ones that claim other versions."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.firmware import fake_program
from tinykiln import tools

CLAIM = """
import collections, sys
version = collections.namedtuple("Version", "major minor")(3, int(sys.argv[1]))
import sysconfig; sysconfig.get_config_vars()
import platform, typing
sys.version_info, sys.executable = version, sys.argv[2]
exec(sys.argv[4])
"""


@pytest.mark.parametrize(
    ("default", "on_path", "in_pyenv", "argument", "chosen"),
    [
        (12, [13], [], "", "python3"),
        (10, [11], [13], "", "3.13.0/bin/python3"),
        (15, [12], [], "", "python3.12"),
        (15, [10], [], "", "python3"),
        (9, [10], [], "", None),
        (11, [15], [12, 13], "newest", "3.13.0/bin/python3"),
        (13, [11], [10], "oldest", "python3.11"),
    ],
)
def test_a_python_that_tensorflow_supports_is_chosen_if_there_is_one(
    tmp_path, default, on_path, in_pyenv, argument, chosen
):
    home = tmp_path / "a home"
    pythons = {home / "bin/python3": default}
    pythons |= {home / f"bin/python3.{minor}": minor for minor in on_path}
    pythons |= {home / f".pyenv/versions/3.{minor}.0/bin/python3": minor for minor in in_pyenv}
    for path, minor in pythons.items():
        script = f"""exec '{sys.executable}' -S -c '{CLAIM}' {minor} "$0" "$@" """
        fake_program(path.parent, path.name, script)
    for program in ("sh", "cut", "dirname", "head", "sort", "tr"):
        (home / "bin" / program).symlink_to(shutil.which(program))

    command = ["sh", Path(tools.__file__).with_name("find-python.sh"), argument]
    environment = {"HOME": str(home), "PATH": str(home / "bin")}
    found = subprocess.check_output(command, env=environment, text=True).strip()
    assert (found.startswith(str(home)) and found.endswith(chosen)) if chosen else found == ""
