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


def test_watching_needs_frames():
    with pytest.raises(tinykiln.InputError, match="no frames"):
        tinykiln.watch(detector(), "host", settings=SETTINGS)
