import subprocess
from dataclasses import replace

import numpy as np
import pytest

import tinykiln
from tests.support.builder import Builder
from tests.support.firmware import small_cnn
from tests.support.runners import WARNINGS
from tinykiln.model.graph import parse

SETTINGS = tinykiln.MonitorOptions(lengths=2, anchors=[(3, 5), (9, 7)], max_boxes=3)


def detector():
    b = Builder(0)
    model = b.build(b.conv(b.input((1, 8, 8, 1)), 14, size=3, stride=4, quantization=(0.05, 0)))
    return tinykiln.Model("detector", parse(model))


def frames(side):
    return np.random.default_rng(0).integers(-128, 128, (12, side, side, 1), np.int8)


def test_a_board_with_16_bit_int_reports_what_the_host_does():
    watched = tinykiln.watch(
        detector(), "atmega328p", data=frames(8), settings=SETTINGS, emulate=True
    )
    assert watched.passed
    assert watched.behaviours
    assert any(len(report.boxes) > 1 for report in watched.reports)


def test_a_report_that_differs_fails_and_names_its_frame():
    model = tinykiln.Model("classifier", parse(small_cnn()))
    settings = tinykiln.MonitorOptions(lengths=2)
    watched = tinykiln.watch(model, "host", data=frames(12), settings=settings)
    watched.require()
    reports = (*watched.reports[:-1], replace(watched.reports[-1], status=9))
    with pytest.raises(tinykiln.GateError, match="frame 11 differs"):
        replace(watched, reports=reports).require()


@pytest.mark.parametrize("classes", [1, 5])
def test_scores_that_are_given_as_floats_lead_to_the_same_reports(classes):
    def reports(as_floats):
        b = Builder(0)
        scores = b.dense(b.flatten(b.input((1, 4, 4, 1))), classes)
        if as_floats:
            scores = b.op("DEQUANTIZE", [scores], dtype=np.float32)
        model = tinykiln.Model("classifier", parse(b.build(scores)))
        settings = tinykiln.MonitorOptions(threshold=0.4, smoothing=2)
        watched = tinykiln.watch(model, "host", data=frames(4), settings=settings)
        assert watched.passed
        return watched.reports

    assert reports(as_floats=True) == reports(as_floats=False)


def test_automatic_weight_bits_leave_room_for_the_monitor():
    b = Builder(0)
    hidden = b.dense(b.flatten(b.input((1, 8, 8, 1))), 96)
    model = tinykiln.Model("classifier", parse(b.build(b.dense(hidden, 4))))
    smallest = tinykiln.BuildOptions(optimize="flash")
    alone = tinykiln.check(model, "atmega328p", options=smallest).flash.used
    auto = tinykiln.ConvertOptions(weight_bits="auto", accept=["all"])
    data = np.random.default_rng(0).integers(-128, 128, (40, 8, 8, 1), np.int8)
    watched = tinykiln.watch(
        tinykiln.load_model(model, data, auto),
        "atmega328p",
        options=replace(smallest, max_flash=alone),
        emulate=True,
    )
    assert watched.passed and 4 in watched.budget.weight_bits.values()


def test_monitors_of_two_models_export_into_one_folder_and_link(tmp_path):
    for name in ("left", "right"):
        tinykiln.export(detector(), tmp_path, cpu="generic", options=tinykiln.BuildOptions(name))
        tinykiln.export_monitor(detector(), tmp_path, settings=SETTINGS, name=name)
    (tmp_path / "main.c").write_text(
        """#include "left_monitor.h"
        #include "right_monitor.h"
        static left_monitor left;
        static right_monitor right;
        int main(void) { return left_monitor_init(&left) || right_monitor_init(&right); }\n"""
    )
    subprocess.run(["gcc", *WARNINGS, *tmp_path.glob("*.c")], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


@pytest.mark.parametrize(
    ("change", "differs_in"),
    [
        ({"seed": 1}, None),
        ({"scale": 0.2}, "outputs"),
        ({"class_names": ("yes", "silence")}, "classes"),
        ({"stride": 3}, "window"),
    ],
)
def test_a_monitor_compiles_only_beside_a_library_that_it_suits(change, differs_in, tmp_path):
    def model(seed=0, scale=0.1, class_names=("silence", "yes"), stride=2):
        b = Builder(seed)
        scores = b.dense(b.flatten(b.input((1, 6, 3))), 2, quantization=(scale, 0))
        (tmp_path / "m.tflite").write_bytes(b.build(scores))
        options = tinykiln.ConvertOptions(class_names=class_names, stride=stride)
        return tinykiln.load_model(tmp_path / "m.tflite", options=options)

    folder = tmp_path / "c"
    tinykiln.export_monitor(model(), folder, settings=tinykiln.MonitorOptions(threshold=0.8))
    tinykiln.export(model(**change), folder, cpu="generic")
    command = ["gcc", *WARNINGS, "-fsyntax-only", "model_monitor.c"]
    compiled = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (compiled.returncode == 0) == (differs_in is None)
    assert differs_in is None or f"differ in the model's {differs_in}" in compiled.stderr


def test_watching_needs_frames():
    with pytest.raises(tinykiln.InputError, match="no frames"):
        tinykiln.watch(detector(), "host", settings=SETTINGS)
