import logging
import os
import platform
import shutil

import pytest

from tests.support.firmware import fake_program
from tinykiln.errors import ToolError
from tinykiln.tools import catalog
from tinykiln.tools.install import install


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """The only folder on PATH, on a machine without our tools."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for program in ("env", "cp"):
        (folder / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("PLATFORMIO_CORE_DIR", str(tmp_path / "platformio"))
    return folder


def test_only_what_is_missing_is_installed_and_that_is_said_first(bare, monkeypatch, caplog):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    present = fake_program(bare, "avrdude", "")
    fake_program(bare, "apt-get", f'echo "$@" >> "{bare}/log"; cp "{present}" "{bare}/openocd"')
    with caplog.at_level(logging.INFO):
        install([catalog.AVRDUDE, catalog.OPENOCD])
    assert caplog.messages == ["Installing with apt-get: openocd"]
    assert (bare / "log").read_text().endswith("--no-remove openocd\n")


def test_without_a_terminal_sudo_is_never_left_to_ask(bare, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    fake_program(bare, "apt-get", "")
    fake_program(bare, "sudo", f'echo sudo "$@" >> "{bare}/log"; exit 1')
    with pytest.raises(ToolError, match=r"sudo apt-get update; sudo apt-get install .* openocd"):
        install([catalog.OPENOCD])
    assert (bare / "log").read_text() == "sudo -n true\n"


def test_where_nothing_can_be_installed_the_command_is_given(bare, monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(ToolError, match="brew install open-ocd"):
        install([catalog.OPENOCD])


def test_a_tool_under_platformio_is_used(bare, tmp_path):
    program = fake_program(tmp_path / "platformio/packages/tool-openocd/bin", "openocd", "")
    install([catalog.OPENOCD])
    assert catalog.OPENOCD.require() == program


def test_a_tool_that_is_not_published_here_is_reported_before_any_download(
    bare, tmp_path, monkeypatch
):
    monkeypatch.setenv("TINYKILN_TOOLS", str(tmp_path / "tools"))
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    fake_program(bare, "apt-get", f'echo >> "{bare}/log"')
    with pytest.raises(ToolError, match=r"only for x86-64 Linux\n.*ARM Linux\n.*on PATH"):
        install([catalog.OPENOCD, catalog.RENODE])
    assert not (bare / "log").exists()

    own_copy = fake_program(bare, "renode", "")
    install([catalog.RENODE])
    assert catalog.RENODE.require() == own_copy


def test_a_conda_package_that_is_unfinished_or_of_another_version_counts_as_missing(
    bare, tmp_path, monkeypatch
):
    monkeypatch.setenv("TINYKILN_TOOLS", str(tmp_path / "tools"))
    renode = catalog.RENODE
    fake_program(renode.prefix / "bin", "renode", "")
    record = fake_program(renode.prefix / "conda-meta", "renode-cli-1.16.1-h0_0.json", "")
    assert renode.works()
    renode.unfinished.touch()
    assert not renode.works()
    renode.unfinished.unlink()
    record.rename(record.with_name("renode-cli-1.15.3-h0_0.json"))
    assert not renode.works()
