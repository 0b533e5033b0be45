"""What users stored with release 0.1.0 still opens, whole.

That release wrote the models, the baseline, the report and the export in `0.1.0/`, and read the
TOML files there. Never make them again with later code. The figures below are those that it gave.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tinykiln
from tests.support.commands import fields, run
from tests.support.runners import WARNINGS
from tinykiln.model.reference import Reference

#: The first three lines of `readings.csv`: the input's bytes, the label, and the output's bytes.
FIRST_SAMPLES = [
    ([-95, -89, 108], 0, [112, -127, -113]),
    ([53, -22, -83], 1, [-123, 102, -107]),
    ([-17, 45, -4], 2, [-121, -103, 97]),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("0.1.0"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_a_converted_model_keeps_its_scaling_its_classes_and_its_bytes():
    model = tinykiln.load_model("converted.tflite", "readings.csv")
    [output] = model.graph.outputs.values()
    reference = Reference(model.graph)
    for sample, (given, label, wanted) in zip(model.samples(240), FIRST_SAMPLES, strict=False):
        assert (sample.inputs[0].ravel().tolist(), sample.label) == (given, label)
        assert reference.run(sample.inputs)[output].ravel().tolist() == wanted
    tinykiln.export(model, "new", cpu="generic")
    assert 'MODEL_CLASS_NAMES {"rest", "run", "walk"}' in Path("new/model.h").read_text()


def test_a_project_converts_its_trained_model_and_is_held_to_its_baseline():
    result = fields("check")
    assert result["passed"]
    boards = {board["target"]: board for board in result["boards"]}
    assert [board["flash"]["limit"] for board in boards.values()] == [838_860, 288_358]
    assert [board["ram"]["limit"] for board in boards.values()] == [278_528, 81_920]
    assert [board["baseline"]["flash"]["before"] for board in boards.values()] == [3948, 3712]
    assert tinykiln.load_project().load_model().accuracy.as_dict()["correct"] == 240


@pytest.mark.parametrize("stored", ["baseline.json", "report.json"])
def test_a_report_or_a_baseline_is_compared_with_and_is_ours_to_replace(stored):
    command = f"check converted.tflite --no-project --board stm32f7 --baseline {stored}"
    board = fields(f"{command} --save {stored}")
    before = {part: board["baseline"][part]["before"] for part in ("flash", "ram", "time")}
    assert before == {"flash": 3948, "ram": 328, "time": 275}


def test_an_export_folder_is_renewed_unless_it_was_edited():
    export = "export converted.tflite --no-project --cpu generic -o"
    shutil.copytree("export", "edited")
    with Path("edited/model.c").open("a") as file:
        file.write("/* mine */\n")
    assert "model.c: edited" in run(f"{export} edited", status=2).stderr

    run(f"{export} export")
    run(f"{export} fresh")
    subprocess.run(["diff", "-r", "export", "fresh"], check=True)


def test_a_program_for_the_old_library_gives_the_same_bytes_with_the_new():
    Path("main.c").write_text(
        """#include <stdio.h>
        #include "model.h"
        #include "model_preprocess.h"
        static int8_t arena[MODEL_ARENA_BYTES] __attribute__((aligned(MODEL_ARENA_ALIGNMENT)));
        int main(void)
        {
            const int16_t reading[] = {42, 58, 208};
            model_init(arena);
            model_input_reading_from_int16(model_input(arena, MODEL_INPUT_READING), reading, 3);
            model_invoke(arena);
            fwrite(model_output(arena, 0), 1, MODEL_OUTPUT_ACTIVITY_BYTES, stdout);
            return model_self_test(arena);
        }\n"""
    )
    tinykiln.export("converted.tflite", "new", cpu="generic")
    for library in (Path("export"), Path("new")):
        command = ["gcc", *WARNINGS, "-I", library, "main.c", *library.glob("*.c")]
        subprocess.run(command, check=True)
        scores = np.frombuffer(subprocess.check_output(["./a.out"]), np.int8)
        assert scores.tolist() == FIRST_SAMPLES[0][2]


def test_a_board_file_means_what_it_did():
    board = tinykiln.load_board("board.toml")
    assert (board.clock_hz, board.port.uart, board.port.hse_hz) == (168e6, "USART1", 25e6)
    assert (board.flash.start, board.flash.usable) == (0x0800_8000, 352 * 1024)
    assert [kept.name for kept in board.flash.protected] == ["bootloader", "calibration"]


def test_a_bench_file_lists_the_same_boards():
    places = tinykiln.Bench.read("bench.toml").places
    found = [(each.name, each.board.name, each.table.probe, each.table.port) for each in places]
    assert found == [
        ("left", "stm32f7", "066DFF485550", None),
        ("sensor", "board", "0670FF303430", "/dev/ttyUSB0"),
        ("far", "atmega328p", None, "rfc2217://localhost:4000"),
    ]
    assert places[2].table.program == ("./program.sh", "{hex}")
