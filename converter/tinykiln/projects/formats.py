"""Where each build system wants the sources, and the files that tell it about them."""

from collections.abc import Mapping
from importlib.resources import files
from typing import NamedTuple

from tinykiln.cpus import GENERIC, RV32IMAC, Cpu
from tinykiln.engines import Library
from tinykiln.engines.names import edges
from tinykiln.errors import InputError
from tinykiln.projects.runner import RUNNER_HEADER
from tinykiln.projects.self_test import self_test
from tinykiln.rendering import render


class Format(NamedTuple):
    """The layout of an export for one build system."""

    source_folder: str
    #: The files beside the sources. Each has a template of the same name, with `model` for {name}.
    extras: tuple[str, ...] = ()
    #: If it builds for only some CPUs, those. The first is the default, and suits all its chips.
    cpus: tuple[Cpu, ...] = ()


FORMATS = {
    "c": Format(""),
    "cmake": Format("", ("CMakeLists.txt",)),
    "platformio": Format("src/", ("library.json",)),
    "zephyr": Format("src/", ("zephyr/module.yml", "zephyr/Kconfig", "zephyr/CMakeLists.txt")),
    "espidf": Format("src/", ("CMakeLists.txt", "Kconfig"), cpus=(GENERIC, RV32IMAC)),
    "arduino": Format("src/", ("library.properties", "examples/{name}_demo/{name}_demo.ino")),
}

#: The scripts that export a model from within a build, whenever it changes.
_HOOKS = {"cmake": "tinykiln.cmake", "platformio": "tinykiln_model.py"}
#: What PlatformIO compiles with, unless a library asks for something else.
_PLATFORMIO_OPTIMIZATION = "-Os"


def lay_out(library: Library, cpu: Cpu, layout: str) -> Mapping[str, str]:
    """All the files of an export, by path. `layout` is one of `FORMATS`."""
    name = library.name
    folder, extras, _ = FORMATS[layout]
    sources = {**library.files, f"{name}_self_test.c": self_test(library)}
    units = sorted(path for path in sources if not path.endswith(".h"))
    values = {
        "name": name,
        "cpu": cpu,
        "units": units,
        "assembly_units": [unit for unit in units if unit.endswith(".S")],
        "has_cxx": any(unit.endswith(".cpp") for unit in units),
        "usual_optimization": _PLATFORMIO_OPTIMIZATION,
        "changes_optimization": cpu.optimization != _PLATFORMIO_OPTIMIZATION,
        "inputs": edges(library.graph.inputs),
        "outputs": edges(library.graph.outputs),
        "pushing": library.pushing,
        "runner": RUNNER_HEADER in sources,
    }
    laid_out = {folder + path: text for path, text in sources.items()}
    for path in extras:
        template = path.format(name="model").rpartition("/")[2]
        laid_out[path.format(name=name)] = render(f"projects/{layout}/{template}.j2", **values)
    return laid_out


def hook_file(system: str) -> Mapping[str, str]:
    if system not in _HOOKS:
        raise InputError(f"there is no hook for {system!r}", hint=f"Use {' or '.join(_HOOKS)}.")
    script = files("tinykiln.templates").joinpath("projects", system, _HOOKS[system])
    return {_HOOKS[system]: script.read_text(encoding="utf-8")}
