import os

import numpy as np
import pytest

import tinykiln
from tests.support.firmware import heavy_dense, small_cnn
from tests.support.projects import (
    BARE_ARM,
    ROOT,
    SELF_TESTING_MAIN,
    export,
    run,
    run_arm_main,
    write,
)

HEAD = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\n"
WARNINGS = "-Wall -Wextra -Wpedantic -Wconversion -Werror"
# As in many real projects, only the C flags name the core.
FOR_ARM = (
    "-DCMAKE_SYSTEM_NAME=Generic",
    "-DCMAKE_C_COMPILER=arm-none-eabi-gcc",
    "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
    f"-DCMAKE_C_FLAGS=-mthumb -mcpu=cortex-m4 {WARNINGS}",
    f"-DCMAKE_EXE_LINKER_FLAGS={' '.join(BARE_ARM)}",
)


@pytest.fixture
def project(tmp_path):
    return tmp_path / "my [first] app"


def build(project, fails=False):
    return run("cmake", "--build", project / "build", fails=fails)


def configure_and_build(project, cpu):
    flags = [f"-DCMAKE_C_FLAGS={WARNINGS}"] if cpu == "generic" else FOR_ARM
    run("cmake", "-S", project, "-B", project / "build", *flags)
    build(project)


def assert_exact(project, cpu):
    if cpu == "generic":
        run(project / "build/app")
    else:
        assert run_arm_main(project / "build/app", cpu).status == 0


def replace(path, content):
    """Make goes by timestamps, which a file system may round."""
    path.write_bytes(content)
    newest = max(file.stat().st_mtime for file in path.parent.rglob("*"))
    os.utime(path, (newest + 0.01,) * 2)


@pytest.mark.parametrize("cpu", ["generic", "cortex-m4"])
def test_an_exported_folder_is_a_cmake_library(project, cpu):
    export(small_cnn(), project / "net", cpu=cpu, format="cmake")
    lists = "add_subdirectory(net)\nadd_executable(app main.c)\ntarget_link_libraries(app model)\n"
    write(project, {"CMakeLists.txt": HEAD + lists, "main.c": SELF_TESTING_MAIN})
    configure_and_build(project, cpu)
    assert "-O2" in (project / "build/net/CMakeFiles/model.dir/flags.make").read_text()
    assert_exact(project, cpu)


@pytest.mark.parametrize(
    ("flags", "options", "has_helium"),
    [
        ("-mcpu=cortex-m55 -mfloat-abi=hard", "", True),
        ("-mcpu=cortex-m55", "-mfloat-abi=softfp", True),
        ("-mcpu=cortex-m55", "", False),
        ("", "-mcpu=cortex-m55+nomve -mfloat-abi=softfp", False),
    ],
)
def test_a_cortex_m55_gets_the_kernels_that_its_flags_can_build(
    project, flags, options, has_helium
):
    tinykiln.hook("cmake", project)
    lists = f"add_compile_options({options})\ninclude(tinykiln.cmake)\n"
    lists += "tinykiln_add_model(net MODEL net.tflite CPU cortex-m55)\n"
    write(project, {"CMakeLists.txt": HEAD + lists, "net.tflite": small_cnn()})
    for_m55 = (*FOR_ARM, f"-DCMAKE_C_FLAGS=-mthumb {flags} {WARNINGS}")
    said = run("cmake", "-S", project, "-B", project / "build", *for_m55)
    assert ("without Helium" not in said) == has_helium
    build(project)
    listing = run("arm-none-eabi-objdump", "-d", "-marmv8.1-m.main", project / "build/libnet.a")
    assert ("vqrdmul" in listing or "vmlav" in listing) == has_helium


def test_add_model_gives_its_sources_to_a_target_of_another_folder(project):
    tinykiln.hook("cmake", project)
    lists = "include(tinykiln.cmake)\nadd_executable(app main.c)\nadd_subdirectory(nets)\n"
    files = {
        "CMakeLists.txt": HEAD + lists,
        "main.c": SELF_TESTING_MAIN,
        "nets/CMakeLists.txt": "tinykiln_add_model(app MODEL -net.tflite CPU cortex-m4)\n",
        "nets/-net.tflite": small_cnn(),
    }
    write(project, files)
    configure_and_build(project, "cortex-m4")
    assert_exact(project, "cortex-m4")


def test_add_model_follows_the_model_and_stops_the_build_when_it_is_over_budget(project):
    tinykiln.hook("cmake", project)
    lists = """include(tinykiln.cmake)
        tinykiln_add_model(net MODEL "my net.tflite" CPU generic OPTIONS --max-ram 4KiB)
        add_executable(app main.c)
        target_link_libraries(app net)\n"""
    files = {"CMakeLists.txt": HEAD + lists, "main.c": SELF_TESTING_MAIN}
    write(project, files | {"my net.tflite": small_cnn()})
    configure_and_build(project, "generic")
    first = (project / "build/app").read_bytes()
    idle = build(project)
    assert "Building" not in idle and "exported" not in idle

    replace(project / "my net.tflite", heavy_dense(8000, 2))
    for _ in range(2):
        assert "does not fit" in build(project, fails=True)

    replace(project / "my net.tflite", heavy_dense(16, 8))
    build(project)
    assert (project / "build/app").read_bytes() != first
    assert_exact(project, "generic")


def test_add_model_follows_a_project_file_that_appears_and_the_board_file_that_it_names(project):
    tinykiln.hook("cmake", project)
    lists = "include(tinykiln.cmake)\ntinykiln_add_model(net MODEL net.tflite BOARD host)\n"
    board = 'extends = "host"\nram = "{}"\n'
    files = {"CMakeLists.txt": HEAD + lists, "net.tflite": small_cnn()}
    write(project, files | {"our böard.toml": board.format("64 KiB")})
    configure_and_build(project, "generic")
    replace(project / "tinykiln.toml", b"max_ram = 32")
    assert "does not fit" in build(project, fails=True)

    write(project, {"CMakeLists.txt": HEAD + lists.replace(" BOARD host", "")})
    replace(project / "tinykiln.toml", 'board = "our böard.toml"'.encode())
    build(project)
    replace(project / "our böard.toml", board.format("32").encode())
    assert "does not fit" in build(project, fails=True)


def test_the_project_file_and_the_snippet_of_the_manual_work_together(project):
    def block(page, language):
        return (ROOT / "docs" / page).read_text().split(f"```{language}\n")[1].split("```")[0]

    tinykiln.hook("cmake", project)
    files = {"tinykiln.toml": block("gate.md", "toml"), "main.c": "", "kws.tflite": small_cnn()}
    write(project, files)
    snippet = block("builds.md", "cmake").replace("kws.keras", "kws.tflite")
    shape = next(iter(tinykiln.load_model(project / "kws.tflite").graph.inputs.values())).shape
    np.savez(project / "samples.npz", x=np.zeros((4, *shape[1:]), np.float32))
    for target in ("CPU cortex-m4", "BOARD stm32f7"):
        write(project, {"CMakeLists.txt": HEAD + snippet.replace("CPU cortex-m4", target)})
        run("cmake", "-S", project, "-B", project / "build", *FOR_ARM)
