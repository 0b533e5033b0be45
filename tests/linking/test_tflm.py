"""The commands with the tflm engine. They link against a stand-in for a release build."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.builder import Builder
from tests.support.commands import fields, run
from tests.support.firmware import small_cnn
from tests.support.projects import SELF_TESTING_MAIN

ARCHIVE = Path("tflm/gen/linux_default_gcc/lib/libtensorflow-microlite.a")


def build_archive(statement="memcpy(to, from, bytes)", extra=""):
    signature = "void stand_in_copy(char *to, const char *from, size_t bytes)"
    Path("copy.c").write_text(f"#include <string.h>\n{signature} {{ {statement}; }} {extra}")
    subprocess.run(["gcc", "-c", "copy.c"], check=True)
    subprocess.run(["ar", "rcs", ARCHIVE, "copy.o"], check=True)


@pytest.fixture(autouse=True)
def _beside_a_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = Builder(0)
    Path("m.tflite").write_bytes(b.build(b.reshape(b.input((1, 16)), (4, 4))))
    Path("cnn.tflite").write_bytes(small_cnn())
    headers = Path("tflm/tensorflow/lite/micro")
    headers.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "support/tflm_stand_in.h", headers)
    for name in ("micro_interpreter.h", "micro_mutable_op_resolver.h"):
        (headers / name).write_text('#include "tflm_stand_in.h"\n')
    ARCHIVE.parent.mkdir(parents=True)
    build_archive()


def test_without_a_runtime_check_gates_on_an_estimate_and_says_so():
    line = "check cnn.tflite --board stm32f7 --engine tflm"
    assert "This is an estimate" in run(line).stdout
    report = fields(line)
    assert (report["fits"], report["estimated"], report["linked"]) == (True, True, False)
    assert report["flash"]["code"] > 0 < report["ram"]["stack"]
    assert "an estimated" in run(f"{line} --max-ram {report['ram']['used'] - 1}", 1).stderr


def test_the_gate_counts_the_array_and_arena_that_export_writes():
    report = fields("export cnn.tflite --board stm32f7 --engine tflm -o out")
    assert f"MODEL_ARENA_BYTES {report['ram']['arena']}\n" in Path("out/model.h").read_text()
    assert f"_BYTES {report['flash']['constants']}\n" in Path("out/model_data.h").read_text()


@pytest.mark.parametrize("command", ["build -o out", "flash --emulate", "validate --emulate"])
def test_firmware_needs_a_runtime(command):
    assert "--tflm" in run(f"{command} m.tflite --board stm32f7 --engine tflm", 2).stderr


def test_with_a_runtime_the_firmware_is_measured_and_validated_and_follows_the_archive():
    line = "flash m.tflite --board host --tflm tflm --samples 2"
    report = fields(line)
    assert (report["passed"], report["linked"], report["estimated"]) == (True, True, False)
    assert "allowance" in report["estimates"][0]
    build_archive("memcpy(to, from, bytes); to[5] ^= 1")
    mismatch = fields(line, status=1)["mismatch"]
    assert mismatch["offset"] == 5 and "reshape" in mismatch["layer"]


def test_a_profile_without_a_counter_is_refused_rather_than_all_zeros():
    assert "no estimate" in run("profile m.tflite --board host --tflm tflm", 2).stderr


def test_an_export_keeps_its_input_yields_and_passes_its_self_test():
    run("export m.tflite --engine tflm --keep-input -o out")
    Path("main.c").write_text("""#include <string.h>
        #include "out/model.h"
        static _Alignas(16) char arena[MODEL_ARENA_BYTES];
        static int yields;
        void feed(void) { yields++; }
        int main(void) {
            if (!model_init(arena + 1) || model_self_test(arena) || !yields) return 1;
            strcpy(model_input(arena, 0), "kept");
            if (model_invoke(arena) || model_invoke(arena) || model_input(arena, 1)) return 2;
            return strcmp(model_output(arena, 0), "kept");
        }""")
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", "-fno-exceptions"]
    flags += ["-isystemtflm", "-DTF_LITE_STATIC_MEMORY", "-DMODEL_YIELD=feed"]
    subprocess.run(["gcc", *flags, "main.c", *Path("out").glob("*.c*"), ARCHIVE], check=True)
    subprocess.run(["./a.out"], check=True)


@pytest.mark.parametrize("rows", ["--row-input", "--camera 8x6:rgb565le"])
def test_rows_are_collected_ahead_of_the_interpreter(rows):
    b = Builder(0)
    image = b.input((1, 4, 4, 1), quantization=(1.0, -128))
    Path("m.tflite").write_bytes(b.build(b.reshape(image, (4, 4))))
    report = fields(f"flash m.tflite --board host --tflm tflm --samples 2 {rows}")
    assert report["passed"] and report["raw"] and report["layer_checksums"] == 2


@pytest.mark.parametrize("stream", ["--stride 1", "--features logmel --sample-rate 8000"])
def test_raw_values_are_pushed_ahead_of_the_interpreter(stream):
    b = Builder(0)
    Path("m.tflite").write_bytes(
        b.build(b.reshape(b.input((1, 2, 8), quantization=(0.1, -128)), (4, 4)))
    )
    report = fields(f"flash m.tflite --board host --tflm tflm --samples 4 {stream}")
    assert report["passed"] and report["raw"] and report["layer_checksums"] > 1
    assert report["time"]["push"]["row_cycles"] > 0 and report["time"]["push"]["keeps_up"] is None

    run(f"export m.tflite --engine tflm -o out {stream}")
    Path("main.c").write_text(SELF_TESTING_MAIN)
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", "-fno-exceptions"]
    flags += ["-Iout", "-isystemtflm", "-DTF_LITE_STATIC_MEMORY"]
    subprocess.run(["gcc", *flags, "main.c", *Path("out").glob("*.c*"), ARCHIVE], check=True)
    subprocess.run(["./a.out"], check=True)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: shutil.rmtree("tflm"), "cannot read"),
        (ARCHIVE.unlink, "has no libtensorflow-microlite.a"),
        (lambda: ARCHIVE.write_text("version 1"), "not a static library"),
        (lambda: shutil.rmtree("tflm/tensorflow"), "micro_interpreter.h"),
        (lambda: shutil.copytree(ARCHIVE.parents[1], "tflm/gen/other"), "several builds"),
        (lambda: build_archive(extra="int TfLiteIntArrayCreate;"), "TF_LITE_STATIC_MEMORY"),
    ],
)
def test_a_runtime_that_cannot_be_used_is_bad_input(spoil, message):
    spoil()
    assert message in run("check m.tflite --board host --tflm tflm", 2).stderr
