"""ESP-IDF is too large for CI, so a few lines stand in for the CMake calls that we use."""

import kconfiglib
import pytest

import tinykiln
from tests.support.firmware import small_cnn
from tests.support.projects import export, run, write

#: ESP-IDF first runs a component's file as a script, which ends where it registers itself.
EARLY = """macro(idf_component_register)
  message("registered")
  return()
endmacro()
include(components/net/CMakeLists.txt)
"""
#: It then makes each component a static library, and links `main` ahead of those that it uses.
LISTS = """cmake_minimum_required(VERSION 3.20)
project(app C)
add_compile_options(-Og -Wall -Wextra -Werror -Wno-unused-parameter)
function(idf_component_register)
  cmake_parse_arguments(_ "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
  add_library(__idf_net STATIC ${__SRCS})
  target_include_directories(__idf_net PUBLIC ${__INCLUDE_DIRS})
  set(COMPONENT_LIB __idf_net PARENT_SCOPE)
endfunction()
add_subdirectory(components/net)
add_library(__idf_main STATIC main.c feed.c fed.c)
target_link_libraries(__idf_main __idf_net)
add_executable(app start.c)
target_link_libraries(app __idf_main)
"""
SOURCES = {
    "start.c": "int app_main(void);\nint main(void) { return app_main(); }\n",
    "fed.c": "int fed;\n",
    "feed.c": "extern int fed;\nvoid feed(void) { fed = 1; }\n",
    "main.c": """#include <stdio.h>
#include <model.h>
static char arena[MODEL_ARENA_BYTES] __attribute__((aligned(16)));
extern int fed;
int app_main(void) { return model_self_test(arena) || printf("fed %d", fed) < 0; }
""",
}


@pytest.mark.parametrize(
    "settings", [{}, {"YIELD": "feed", "WEIGHTS_IN_RAM": "y", "OPTIMIZE": "n"}]
)
def test_a_component_builds_as_its_kconfig_says(tmp_path, settings):
    export(small_cnn(), tmp_path / "components/net", cpu=None, format="espidf")
    kconfig = kconfiglib.Kconfig(str(tmp_path / "components/net/Kconfig"))
    for key, value in settings.items():
        assert kconfig.syms[f"TINYKILN_MODEL_{key}"].set_value(value)
    assert not kconfig.warnings

    write(tmp_path, SOURCES | {"CMakeLists.txt": LISTS, "early.cmake": EARLY})
    assert run("cmake", "-P", "early.cmake", cwd=tmp_path) == "registered\n"
    run(
        *("cmake", "-S", tmp_path, "-B", tmp_path / "build"),
        *(f"-DCONFIG_{each.name}={each.str_value}" for each in kconfig.unique_defined_syms),
    )
    log = run("cmake", "--build", tmp_path / "build", "--verbose")
    assert ("-O2" in log) == (not settings)
    assert run(tmp_path / "build/app") == f"fed {int(bool(settings))}"
    assert (".dram1.model" in run("size", "-A", tmp_path / "build/app")) == bool(settings)


def test_code_for_a_core_that_espressif_does_not_make_is_refused(tmp_path):
    with pytest.raises(tinykiln.InputError, match="--cpu generic or rv32imac"):
        export(small_cnn(), tmp_path, cpu="cortex-m4", format="espidf")
