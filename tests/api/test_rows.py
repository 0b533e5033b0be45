"""`--row-input` and `--camera`, from the command line and from Python."""

from pathlib import Path

import numpy as np
import pytest

import tinykiln
from benchmarks.cameras import camera_library, frame_cycles
from tests.support.builder import Builder
from tests.support.commands import fields, run
from tests.support.projects import BARE_ARM, SELF_TESTING_MAIN, macro, run_arm_main, write
from tests.support.projects import run as run_program
from tests.support.runners import WARNINGS
from tinykiln.api.replay import read_replay, save_replay
from tinykiln.conversion.samples import dequantize
from tinykiln.errors import InputError
from tinykiln.model.reference import Reference

CAMERA = "--camera 80x64:yuyv --input-range 0:1"
CAMERA_OPTIONS = tinykiln.ConvertOptions(camera="80x64:yuyv", input_range=(0, 1))


@pytest.fixture(autouse=True)
def _beside_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = Builder(0)
    image = b.input((1, 48, 48, 3), quantization=(1 / 255, -128))
    features = b.conv(b.conv(image, 4, size=3, stride=2), 4, size=3, stride=2)
    Path("net.tflite").write_bytes(b.build(b.dense(b.flatten(features), 6)))


def test_the_gate_names_row_input_only_where_that_would_fit():
    line = "check net.tflite --board nrf52840dk --max-ram 4KiB"
    used = fields(f"{line} --row-input")["ram"]["used"]
    error = run(line, 1).stderr
    assert "--row-input" in error and f"{used:,} bytes" in error and "No plan can fit" not in error

    # With flash over its limit as well, each memory has a hint of its own.
    used = fields(f"{line} --max-flash 1KiB --row-input", 1)["ram"]["used"]
    error = run(f"{line} --max-flash 1KiB", 1).stderr
    *_, on_flash, on_ram = error.splitlines()
    assert on_flash.startswith("hint: ") and "flash" in on_flash and "No plan can fit" not in error
    assert on_ram.startswith("hint: With --row-input") and f"{used:,} bytes of RAM" in on_ram

    line = "export net.tflite --cpu cortex-m4 -o out --max-ram"
    assert "--row-input" in run(f"{line} 4KiB", 1).stderr
    assert "--row-input" not in run(f"{line} 512", 1).stderr
    assert "the input" not in run(f"{line} 512 --row-input", 1).stderr


def test_a_project_file_can_name_the_camera():
    project = 'model = "net.tflite"\ncamera = "80x64:uyvy"\ncrop = "50x50+1+2"\ninput_range = "0:1"'
    Path("tinykiln.toml").write_text(project)
    report = fields("flash --board host --samples 2")
    assert report["passed"] and "80x64:uyvy frames, cropped to 50x50+1+2" in report["raw"]


def camera_of(model, **options):
    camera = tinykiln.load_model(model, options=tinykiln.ConvertOptions(**options)).camera
    return camera and (str(camera), camera.crop and str(camera.crop))


def test_a_converted_model_keeps_its_camera_until_an_option_replaces_it():
    run(f"convert net.tflite {CAMERA} --crop 50x50+1+2 -o eye.tflite")
    assert (
        "80x64:yuyv frames, cropped to 50x50+1+2" in fields("flash eye.tflite --board host")["raw"]
    )
    assert camera_of("eye.tflite", camera="80x64:grey") == ("80x64:grey", "50x50+1+2")
    assert camera_of("eye.tflite", camera="96x64:grey") == ("96x64:grey", None)
    assert camera_of("eye.tflite", crop="60x60") == ("80x64:yuyv", "60x60+10+2")
    run("convert eye.tflite --camera none -o whole.tflite")
    assert camera_of("whole.tflite") is None
    assert "smaller than" in run("convert eye.tflite --camera 8x8:grey -o no.tflite", 2).stderr

    Path("bad.tflite").write_bytes(Path("eye.tflite").read_bytes().replace(b'"yuyv"', b'"jpeg"'))
    assert "corrupt" in run("check bad.tflite --board host", 2).stderr


def test_recording_a_camera_or_class_names_changes_no_byte_that_a_uint8_input_gets():
    b = Builder(0)
    image = b.input((1, 4, 4, 3), np.uint8, quantization=(1 / 128, 128))
    image = b.op("QUANTIZE", [image], dtype=np.int8, quantization=(1 / 128, 0))
    Path("bytes.tflite").write_bytes(b.build(b.dense(b.flatten(image), 2)))
    pictures = np.random.default_rng(0).integers(0, 256, (1, 4, 4, 3), np.uint8)
    for option in ("--camera 4x4:rgb888", "--class-names no,yes"):
        run(f"convert bytes.tflite {option} -o recorded.tflite")
        [sample] = tinykiln.load_model("recorded.tflite", pictures).samples(1)
        assert np.array_equal(sample.inputs[0], pictures)


@pytest.mark.parametrize(
    ("options", "level"), [("--row-input", "-O0"), (CAMERA, "-O0"), (CAMERA, "-Os")]
)
def test_an_export_passes_its_self_test_within_its_stack(tmp_path, options, level):
    run(f"export net.tflite --cpu cortex-m4 -o out {options}")
    write(tmp_path, {"main.c": SELF_TESTING_MAIN})
    sources = [*Path("out").glob("*.c"), *Path("out").glob("*.S"), "main.c"]
    core = ("-mthumb", "-mcpu=cortex-m4", level)
    run_program("arm-none-eabi-gcc", *WARNINGS, *core, *BARE_ARM, "-Iout", *sources)
    result = run_arm_main(Path("a.out"), "cortex-m4")
    assert result.status == 0
    assert result.stack_bytes <= macro(Path("out/model.h"), "MODEL_STACK_BYTES")


def test_invoke_refuses_to_run_on_part_of_a_frame(tmp_path):
    run("export net.tflite --cpu generic -o out --row-input")
    main = """#include "model.h"
    static int32_t arena[MODEL_ARENA_BYTES / 4 + 1];
    static model_raw row[MODEL_ROW_VALUES];
    int main(void) {
        int wrong = model_init(arena) || model_input(arena, 0);
        for (int y = 0; y < MODEL_ROWS; ++y) {
            wrong |= model_invoke(arena) != 3;
            model_push(arena, row, MODEL_ROW_VALUES);
        }
        return wrong || model_invoke(arena) != 0 || model_invoke(arena) != 3;
    }\n"""
    write(tmp_path, {"main.c": main})
    run_program("clang", *WARNINGS, "-Iout", "out/model.c", "main.c")
    run_program("./a.out")


def test_a_device_takes_pictures_frames_and_rows_alike(tmp_path):
    pictures = np.random.default_rng(0).integers(0, 256, (2, 64, 80, 3), np.uint8)
    model = tinykiln.load_model("net.tflite", pictures, CAMERA_OPTIONS)
    samples = list(model.samples(2))
    (output,) = model.graph.outputs.values()
    expected = dequantize(Reference(model.graph).run(samples[0].inputs)[output], output)
    with tinykiln.deploy(model, "host") as device:
        assert np.array_equal(device.infer(pictures[0]), expected)
        assert np.array_equal(device.infer(samples[0].raw), expected)
        results = [device.push(row) for row in samples[0].raw.reshape(64, -1)]
        assert not any(results[:-1]) and np.array_equal(results[-1][0], expected)
        with pytest.raises(InputError, match="camera's frames"):
            device.invoke(*samples[0].inputs)
        assert device.validate(pictures[::-1]).passed

        saved = save_replay(samples, model.graph, tmp_path)
        assert np.array_equal(read_replay(saved, model.graph)[1].raw, samples[1].raw)
        assert device.validate(replay=saved).passed
    assert fields(f"flash net.tflite --board host {CAMERA} --replay {saved}")["samples"] == 2


def test_an_avr_takes_about_the_estimated_time_for_a_camera_s_frame():
    b = Builder(0)
    image = b.input((1, 12, 12, 3), quantization=(1.0, -128))
    Path("small.tflite").write_bytes(b.build(b.mean(image)))
    line = "small.tflite --board atmega328p --camera 44x30:rgb565be"
    measured = fields(f"flash {line} --emulate --samples 1")["time"]
    assert measured["measured"]
    assert measured["cycles"] == pytest.approx(fields(f"check {line}")["time"]["cycles"], rel=0.15)


def test_a_cortex_m4_converts_a_frame_in_about_the_estimated_time():
    library = camera_library("80x60:rgb565be", 3, side=24)
    assert frame_cycles(library) == pytest.approx(library.steps[0].cycles, rel=0.2)
