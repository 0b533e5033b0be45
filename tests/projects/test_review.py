"""What a reviewer asks of generated code: any compiler, any flags, and no surprise at the link."""

import re
from functools import cache
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.builder import Builder
from tests.support.firmware import heavy_dense, small_cnn
from tests.support.projects import (
    BARE_ARM,
    SELF_TESTING_MAIN,
    export,
    macro,
    run,
    run_arm_main,
    write,
)
from tests.support.runners import WARNINGS
from tests.support.small_cores import assert_exact, each_step_once, machine_for

ARM_GCC = ("arm-none-eabi-gcc", "-mthumb")
COMPILERS = {
    "cortex-m7": (*ARM_GCC, "-mcpu=cortex-m7"),
    "cortex-m4": (*ARM_GCC, "-mcpu=cortex-m4"),
    "cortex-m0plus": (*ARM_GCC, "-mcpu=cortex-m0plus"),
    "avr": ("avr-gcc", "-mmcu=atmega328p"),
    "generic": ("gcc",),
}
HARD, FRAME = "-mfloat-abi=hard -mfpu=fpv4-sp-d16", "-fno-omit-frame-pointer"


@cache
def varied():
    """Each layer's result is an output, so the self-test's checksum covers them all."""
    steps = ("conv", "depthwise", "dense", "pool", "add", "mean", "softmax", "foreign_output")
    return each_step_once(steps, 1)


@cache
def newlib_headers():
    library = run("arm-none-eabi-gcc", "-print-file-name=libc.a").strip()
    return Path(library).resolve().parents[1] / "include"


def assert_exact_on_arm(model, folder, core, compiler, flags):
    write(folder, {"main.c": SELF_TESTING_MAIN})
    sources = [*export(model, folder, cpu=core), "main.c"]
    if compiler == "clang":
        target = ("--target=arm-none-eabi", f"-mcpu={core}", "-isystem", newlib_headers())
        run("clang", *target, "-fshort-enums", *WARNINGS, *flags, "-c", *sources, cwd=folder)
        sources = list(folder.glob("*.o"))
    run(*COMPILERS[core], *WARNINGS, *flags, *BARE_ARM, *sources, cwd=folder)
    result = run_arm_main(folder / "a.out", core)
    assert result.status == 0
    assert result.stack_bytes <= macro(folder / "model.h", "MODEL_STACK_BYTES")


@pytest.mark.parametrize(
    ("core", "compiler", "flags"),
    [
        ("cortex-m4", "gcc", f"-O0 {HARD}"),
        ("cortex-m4", "gcc", f"-O1 {FRAME}"),
        ("cortex-m4", "gcc", "-Os -fomit-frame-pointer"),
        ("cortex-m4", "gcc", f"-O2 -flto {FRAME} {HARD}"),
        ("cortex-m7", "gcc", f"-O3 {HARD}"),
        ("cortex-m7", "gcc", "-Os -flto"),
        ("cortex-m4", "clang", "-O0"),
        ("cortex-m4", "clang", f"-Os {FRAME}"),
        ("cortex-m7", "clang", f"-O2 {HARD}"),
        ("cortex-m0plus", "gcc", "-O0"),
        ("cortex-m0plus", "gcc", f"-O3 -flto {FRAME}"),
        ("cortex-m0plus", "clang", "-O2"),
    ],
)
def test_arm_builds_are_quiet_exact_and_within_the_stated_stack(tmp_path, core, compiler, flags):
    assert_exact_on_arm(varied(), tmp_path, core, compiler, flags.split())


def test_the_stated_stack_holds_a_kernel_of_many_conditionals_under_clang(tmp_path):
    b = Builder(0)
    model = b.build(b.depthwise(b.input((1, 21, 1, 24)), size=(13, 1)))
    assert_exact_on_arm(model, tmp_path, "cortex-m4", "clang", ["-O0"])


@pytest.mark.parametrize("level", ["-O0", f"-O3 {FRAME}"])
@pytest.mark.parametrize("target", ["atmega2560", "rv32imac"])
def test_avr_and_risc_v_builds_are_too(target, level):
    assert_exact(machine_for(varied(), target, level))


@pytest.mark.parametrize("command", ["gcc -O0", "gcc -O3 -flto", "clang -Os", f"clang -O2 {FRAME}"])
def test_host_builds_are_quiet_and_exact(tmp_path, command):
    write(tmp_path, {"main.c": SELF_TESTING_MAIN})
    run(*command.split(), *WARNINGS, *export(varied(), tmp_path), "main.c", cwd=tmp_path)
    run(tmp_path / "a.out")


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_names_that_are_not_identifiers_work_from_cxx(tmp_path, compiler):
    b = Builder(0)
    model = b.build(b.add(b.input((1, 4), name="a-b"), b.input((1, 4), name="a_b"), name="class"))
    write(tmp_path, {"2-class.v1.tflite": model})
    run("tinykiln", "export", "2-class.v1.tflite", "--cpu", "generic", "-o", ".", cwd=tmp_path)
    checks = 'static_assert(MODEL_INPUT_A_B != MODEL_INPUT_A_B_1, "");\n'
    write(tmp_path, {"main.cpp": f'#include "model_preprocess.h"\n{SELF_TESTING_MAIN}{checks}'})
    run("gcc", "-c", *tmp_path.glob("*.c"), cwd=tmp_path)
    run(compiler, "-std=c++11", *WARNINGS[1:], "main.cpp", *tmp_path.glob("*.o"), cwd=tmp_path)
    run(tmp_path / "a.out")


@pytest.mark.parametrize(
    ("exported", "built"),
    [
        ("cortex-m7", "generic"),
        ("cortex-m4", "cortex-m0plus"),
        ("cortex-m4", "avr"),
        ("cortex-m0plus", "generic"),
        ("cortex-m0plus", "avr"),
        ("avr", "cortex-m4"),
        ("avr", "generic"),
        ("generic", "avr"),
    ],
)
def test_on_the_wrong_core_the_first_error_of_any_file_says_so(tmp_path, exported, built):
    for source in export(small_cnn(), tmp_path, cpu=exported):
        fails = source.name in ("model.c", "model_avr.S")
        log = run(*COMPILERS[built], "-c", source, cwd=tmp_path, fails=fails)
        if fails:
            first = next(line for line in log.splitlines() if "rror: " in line)
            assert f'#error "This library was exported with --cpu {exported},' in first


@pytest.mark.parametrize(("core", "floats"), [("cortex-m0plus", ""), ("cortex-m4", HARD)])
def test_assembly_links_and_runs_where_the_build_names_no_cpu_for_it(tmp_path, core, floats):
    """Adafruit's and Seeed's Arduino cores pass -mcpu for C and C++ alone."""
    write(tmp_path, {"main.c": SELF_TESTING_MAIN})
    sources = export(small_cnn(), tmp_path, cpu=core)
    (assembly,) = (source for source in sources if source.suffix == ".S")
    run("arm-none-eabi-gcc", "-c", "-x", "assembler-with-cpp", assembly, "-o", "s.o", cwd=tmp_path)
    others = [source for source in sources if source != assembly]
    compiler = (*COMPILERS[core], *floats.split(), "-Os", *BARE_ARM)
    assert not run(*compiler, *others, "s.o", "main.c", cwd=tmp_path)
    assert run_arm_main(tmp_path / "a.out", core).status == 0


@pytest.mark.parametrize("core", COMPILERS)
def test_every_macro_has_a_prefix_so_that_none_meets_one_of_the_build(tmp_path, core):
    """Zephyr, for one, passes -DKERNEL."""
    export(varied(), tmp_path, cpu=core)
    text = "".join(path.read_text() for path in tmp_path.glob("model*.[chS]"))
    macros = set(re.findall(r"^ *# *define +(\w+)", text, re.MULTILINE))
    assert "MODEL_ARENA_BYTES" in macros
    assert [name for name in macros if not name.startswith(("MODEL_", "TK_", "TINYKILN_"))] == []


@pytest.mark.parametrize("core", ["generic", "cortex-m4", "cortex-m0plus", "avr"])
def test_two_models_link_into_one_program_and_take_turns_in_one_arena(tmp_path, core):
    main = """#include "kws.h"
        #include "wake.h"
        #include "kws_preprocess.h"
        #include "wake_preprocess.h"
        static char arena[KWS_ARENA_BYTES + WAKE_ARENA_BYTES] __attribute__((aligned(16)));
        int main(void) { return kws_self_test(arena) + wake_self_test(arena); }\n"""
    write(tmp_path, {"main.c": main})
    sources = export(heavy_dense(16, 4), tmp_path, cpu=core, name="kws")
    sources += export(heavy_dense(16, 8), tmp_path, cpu=core, name="wake")
    bare = BARE_ARM if core.startswith("cortex") else ()
    run(*COMPILERS[core], *WARNINGS, "-Os", *bare, *sources, "main.c", cwd=tmp_path)
    if bare:
        assert run_arm_main(tmp_path / "a.out", core).status == 0
    elif core == "generic":
        run(tmp_path / "a.out")


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4"])
def test_constants_stay_aligned_when_linked_after_a_single_byte(tmp_path, core):
    write(tmp_path, {"main.c": SELF_TESTING_MAIN + "const char odd = 1;\n"})
    sources = export(varied(), tmp_path, cpu=core)
    run(*COMPILERS[core], "-Os", "-fdata-sections", *BARE_ARM, "main.c", *sources, cwd=tmp_path)
    with (tmp_path / "a.out").open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        places = {s.name: s["st_value"] for s in symbols if s["st_info"].type == "STT_OBJECT"}
    constants = [place for name, place in places.items() if name.startswith("step")]
    assert min(constants) > places["odd"]
    assert not any(place % 4 for place in constants)
    assert run_arm_main(tmp_path / "a.out", core).status == 0
