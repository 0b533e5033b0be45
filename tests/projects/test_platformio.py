"""Real `pio run`, offline: the platforms are local stand-ins under the stock ones' names."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import tinykiln
from tests.support.firmware import heavy_dense, small_cnn
from tests.support.platformio import install, install_scons
from tests.support.projects import (
    BARE_ARM,
    ROOT,
    SELF_TESTING_MAIN,
    export,
    first_lines,
    run,
    run_arm_main,
    simavr,
    write,
)
from tinykiln.projects.environments import environments

BOARDS = {
    "ststm32": ("disco_f746ng", {"cpu": "cortex-m7", "mcu": "stm32f746ngh6"}, 2**20, 327_680),
    "helium": ("m55", {"cpu": "cortex-m55"}, 2**20, 327_680),
    "atmelavr": ("uno", {"mcu": "atmega328p"}, 32_256, 2048),
}
ARM = """[env:app]
platform = ststm32
board = disco_f746ng
extra_scripts = pre:tinykiln_model.py, pre:bare.py
"""
BARE = f'Import("env")\nenv.Append(LINKFLAGS={list(BARE_ARM)})\n'
AVR = "[env:app]\nplatform = atmelavr\nboard = uno\n"
AVR_MAIN = """#include <avr/io.h>
#include <model.h>
char arena[MODEL_ARENA_BYTES + SPARE];
int main(void)
{
    const char verdict = model_self_test(arena) ? 'F' : 'P';
    for (UCSR0B = _BV(TXEN0);;) {
        loop_until_bit_is_set(UCSR0A, UDRE0);
        UDR0 = verdict;
        loop_until_bit_is_set(UCSR0A, UDRE0);
        UDR0 = '\\n';
    }
}
"""


@pytest.fixture(scope="module")
def pio(tmp_path_factory):
    core = tmp_path_factory.mktemp("platformio")
    install_scons(core)
    install(core / "packages", "tool", "toolchain-gccarmnoneeabi", "1.120301.0", {})
    for name, (board, build, flash, ram) in BOARDS.items():
        upload = {"maximum_size": flash, "maximum_ram_size": ram}
        about = {"name": board, "url": "", "vendor": "", "build": build, "upload": upload}
        files = {f"boards/{board}.json": json.dumps(about)}
        install(core / "platforms", "platform", name, "1.0.0", files)
        shutil.copytree(
            Path(__file__).with_name("platform"), core / "platforms" / name, dirs_exist_ok=True
        )

    def pio_run(project, *arguments, **keywords):
        return run(
            *(sys.executable, "-m", "platformio", "run", "-j1", "-d", project, *arguments),
            PLATFORMIO_CORE_DIR=core,
            PLATFORMIO_SETTING_ENABLE_TELEMETRY="no",
            PLATFORMIO_DISABLE_UPGRADE_CHECK="true",
            **keywords,
        )

    return pio_run


def test_the_root_project_is_in_step_with_the_board_files():
    """If this fails, run the command at the top of platformio.ini."""
    assert (ROOT / "platformio.ini").read_text() == environments()
    for board in tinykiln.list_boards():
        # No platform in PlatformIO's registry has the MPS3.
        if board.name != "mps3_an547":
            assert f"[env:{board.name}]" in environments(), "its file needs a [platformio] table"


@pytest.mark.parametrize("board", ["stm32f7", "atmega328p"])
def test_the_root_project_uploads_the_very_firmware_that_flash_would(pio, board, tmp_path):
    write(tmp_path, {"net.tflite": small_cnn()})
    pio(
        *(ROOT, "-e", board, "-t", "upload"),
        TINYKILN_MODEL=tmp_path / "net.tflite",
        PLATFORMIO_WORKSPACE_DIR=tmp_path,
    )
    tinykiln.build(tmp_path / "net.tflite", board, tmp_path / "own")
    uploaded = tmp_path / "build" / board / "uploaded.elf"
    assert uploaded.read_bytes() == (tmp_path / "own/model.elf").read_bytes()


def test_firmware_with_weights_in_external_flash_is_not_uploaded(pio, tmp_path):
    tinykiln.hook("platformio", tmp_path)
    options = "custom_model_options = --max-flash 16KiB --external-flash"
    ini = f"{ARM}custom_model = net.tflite\ncustom_firmware = stm32f7\n{options}\n"
    write(tmp_path, {"platformio.ini": ini, "bare.py": BARE, "net.tflite": heavy_dense(700, 100)})
    assert "Use `tinykiln flash`" in pio(tmp_path, "-t", "upload", fails=True)
    assert not list(tmp_path.rglob("uploaded.elf"))


def test_a_users_project_follows_its_model(pio, tmp_path):
    project = tmp_path / "my app"
    tinykiln.hook("platformio", project)
    files = {"platformio.ini": ARM + "custom_model = my net.tflite\n", "bare.py": BARE}
    write(project, files | {"src/main.c": SELF_TESTING_MAIN})
    program, programs = project / ".pio/build/app/firmware.elf", set()
    for model in (small_cnn(), heavy_dense(16, 8)):
        write(project, {"my net.tflite": model})
        assert "model_arm" in pio(project)
        assert run_arm_main(program, "cortex-m7").status == 0
        programs.add(program.read_bytes())
    assert len(programs) == 2
    assert "Compiling" not in pio(project)


@pytest.mark.parametrize(("abi", "core"), [("soft", "cortex-m4"), ("softfp", "cortex-m55")])
def test_a_cortex_m55_gets_the_kernels_that_its_flags_can_build(pio, tmp_path, abi, core):
    tinykiln.hook("platformio", tmp_path)
    ini = ARM.replace("ststm32", "helium").replace("disco_f746ng", "m55")
    ini += f"custom_model = net.tflite\nbuild_flags = -mfloat-abi={abi}\n"
    files = {"platformio.ini": ini, "bare.py": BARE, "net.tflite": small_cnn()}
    write(tmp_path, files | {"src/main.c": SELF_TESTING_MAIN})
    assert ("without Helium" in pio(tmp_path)) == (core == "cortex-m4")
    assert core in (tmp_path / ".pio/build/app/tinykiln/model/library.json").read_text()


def test_a_users_project_is_gated_on_its_own_variables_and_the_models_stack(pio, tmp_path):
    tinykiln.hook("platformio", tmp_path)
    ini = AVR + "extra_scripts = pre:tinykiln_model.py\ncustom_model = net.tflite\n"
    main = AVR_MAIN.replace("SPARE", "(2000 - MODEL_ARENA_BYTES)")
    write(tmp_path, {"platformio.ini": ini, "net.tflite": small_cnn(), "src/main.c": main})
    assert "RAM is 2,000 bytes of variables" in pio(tmp_path, "-t", "upload", fails=True)
    assert not (tmp_path / ".pio/build/app/uploaded.elf").exists()

    write(tmp_path, {"tinykiln.toml": "max_ram = 100\n"})
    assert re.search("does not fit avr: .* of 100", pio(tmp_path, fails=True))


def test_an_exported_folder_is_a_platformio_library(pio, tmp_path):
    export(small_cnn(), tmp_path / "lib/model", cpu="avr", format="platformio")
    write(tmp_path, {"platformio.ini": AVR, "src/main.c": AVR_MAIN.replace("SPARE", "0")})
    pio(tmp_path)
    assert first_lines(simavr(tmp_path / ".pio/build/app/firmware.elf"), 1) == ["P"]
