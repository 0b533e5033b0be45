import importlib

from tinykiln.tools import catalog
from tinykiln.tools.tool import Tool


def test_a_bare_setup_installs_every_tool_whose_error_points_to_it(monkeypatch):
    module, installed = importlib.import_module("tinykiln.api.setup"), []
    monkeypatch.setattr(module, "install", installed.extend)
    monkeypatch.setattr(Tool, "require", lambda tool: tool.program)
    monkeypatch.setattr(Tool, "is_published", lambda tool: True)
    module.setup()
    every_tool = {tool for tool in vars(catalog).values() if isinstance(tool, Tool)}
    assert every_tool - set(catalog.FOR_TESTS) <= set(installed)
    assert {catalog.RISCV_GCC, catalog.HOST_GXX} <= set(installed)


def test_on_arm_a_bare_setup_installs_all_but_renode_and_says_so(monkeypatch, caplog):
    module, installed = importlib.import_module("tinykiln.api.setup"), []
    monkeypatch.setattr(module, "install", installed.extend)
    monkeypatch.setattr(Tool, "require", lambda tool: tool.program)
    monkeypatch.setattr(Tool, "works", lambda tool: False)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    module.setup("stm32f7")
    assert installed == [catalog.ARM_GCC, catalog.OPENOCD]
    assert "Renode is not installed" in caplog.text
