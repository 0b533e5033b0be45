"""Zephyr itself is too large for CI, so a few lines stand in for the CMake calls that we use."""

import re

import kconfiglib
import pytest

from tests.support.firmware import small_cnn
from tests.support.projects import BARE_ARM, export, run, run_arm_main, write

LISTS = """cmake_minimum_required(VERSION 3.20)
project(app C ASM)
add_compile_options(-mthumb -mcpu=cortex-m4 -Os -Wall -Werror)
add_executable(app main.c)
target_link_options(app PRIVATE -mthumb -mcpu=cortex-m4 %s)
function(zephyr_include_directories folder)
  target_include_directories(app PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}/${folder}")
endfunction()
macro(zephyr_library_named name)
  set(ZEPHYR_CURRENT_LIBRARY ${name})
  add_library(${name} STATIC)
  target_link_libraries(app ${name})
endmacro()
foreach(kind sources compile_options compile_definitions)
  cmake_language(EVAL CODE "function(zephyr_library_${kind})
    target_${kind}(\\${ZEPHYR_CURRENT_LIBRARY} PRIVATE \\${ARGN})
  endfunction()")
endforeach()
add_subdirectory(net/%s)
"""
MAIN = """#include <model.h>
static char arena[MODEL_ARENA_BYTES] __attribute__((aligned(16)));
static int fed;
void feed(void) { fed = 1; }
int main(void) { return model_self_test(arena) ? -1 : fed; }
"""


@pytest.mark.parametrize(("cpu", "value"), [("cortex-m4", "n"), ("cortex-m55", "y")])
def test_a_module_for_helium_turns_on_the_fpu_that_it_needs(tmp_path, cpu, value):
    export(small_cnn(), tmp_path / "net", cpu=cpu, format="zephyr")
    zephyrs = 'config FPU\n\tbool "FPU"\nconfig FPU_SHARING\n\tbool "Share"\n\tdepends on FPU\n'
    write(tmp_path, {"Kconfig": zephyrs + 'rsource "net/zephyr/Kconfig"\n'})
    kconfig = kconfiglib.Kconfig(str(tmp_path / "Kconfig"))
    assert [kconfig.syms[name].str_value for name in ("FPU", "FPU_SHARING")] == [value, value]


@pytest.mark.parametrize("settings", [{}, {"YIELD": "feed", "WEIGHTS_SECTION": ".qspi"}])
def test_a_module_builds_as_its_kconfig_says(tmp_path, settings):
    export(small_cnn(), tmp_path / "net", cpu="cortex-m4", format="zephyr")
    module = dict(re.findall(r"(\w+): (\S+)", (tmp_path / "net/zephyr/module.yml").read_text()))
    kconfig = kconfiglib.Kconfig(str(tmp_path / "net" / module["kconfig"]))
    for key, value in settings.items():
        assert kconfig.syms[f"TINYKILN_MODEL_{key}"].set_value(value)
    assert not kconfig.warnings

    lists = LISTS % (" ".join(BARE_ARM), module["cmake"])
    write(tmp_path, {"CMakeLists.txt": lists, "main.c": MAIN})
    run(
        *("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DCMAKE_SYSTEM_NAME=Generic"),
        *("-DCMAKE_C_COMPILER=arm-none-eabi-gcc", "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"),
        *(f"-DCONFIG_{each.name}={each.str_value}" for each in kconfig.unique_defined_syms),
        "-DCONFIG_SIZE_OPTIMIZATIONS=y",
    )
    run("cmake", "--build", tmp_path / "build")
    assert run_arm_main(tmp_path / "build/app", "cortex-m4").status == bool(settings)
    assert (".qspi" in run("arm-none-eabi-size", "-A", tmp_path / "build/app")) == bool(settings)
