"""The real subprocess, the cache and the command."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support.firmware import small_cnn
from tinykiln.api.convert import convert, load_model
from tinykiln.cli import app
from tinykiln.conversion import cache as conversions
from tinykiln.conversion import runner, worker
from tinykiln.errors import InputError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TINYKILN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "conversions"


def command(*arguments):
    return CliRunner().invoke(app, ["convert", *map(str, arguments)])


def test_convert_is_quiet_and_repeats_byte_for_byte_without_tensorflow_in_its_own_process(
    quantize, digits, tmp_path
):
    model, data, output = digits[0], digits[0].with_name("samples.npz"), tmp_path / "digits.tflite"
    arguments = ["-X", "importtime", "-m", "tinykiln", "convert", model, "--data", data]
    result = subprocess.run(
        [sys.executable, *arguments, "-o", output, "--json"],
        env=os.environ | {"TINYKILN_CACHE": str(tmp_path / "elsewhere")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert all(line.startswith("import time:") for line in result.stderr.splitlines())
    assert "tensorflow" not in result.stderr
    assert json.loads(result.stdout)["accuracy"]["agreement"] > 0.98
    assert output.read_bytes() == quantize(model, data).graph.source


def test_a_conversion_is_done_once_for_each_content(quantize, digits, tmp_path, monkeypatch, cache):
    jobs, run = [], runner.run
    monkeypatch.setattr(runner, "run", lambda job, scratch: jobs.append(job) or run(job, scratch))
    np.save(tmp_path / "a.npy", digits[1][:20])
    copy = shutil.copy(digits[0], tmp_path / "copy.keras")
    with ThreadPoolExecutor() as pool:
        a, b = pool.map(lambda model: load_model(model, tmp_path / "a.npy"), [digits[0], copy])
    assert (len(jobs), a.graph.source, a.report) == (1, b.graph.source, b.report)
    quantize(digits[0], tmp_path / "a.npy", min_agreement=50)
    assert len(jobs) == 1

    [entry] = cache.glob("[0-9a-f]" * 32)
    entry.write_bytes(entry.read_bytes()[:-1])
    assert quantize(digits[0], tmp_path / "a.npy").graph.source == a.graph.source
    np.save(tmp_path / "a.npy", digits[1][20:40])
    quantize(digits[0], tmp_path / "a.npy")
    quantize(digits[0], tmp_path / "a.npy", input_scale=1.5)
    monkeypatch.setattr(conversions, "_installed_packages", lambda: ["numpy-9.dist-info"])
    quantize(digits[0], tmp_path / "a.npy")
    assert len(jobs) == 5


def test_a_crash_in_the_converter_is_a_short_error_and_leaves_no_file(
    digits, tmp_path, monkeypatch, cache
):
    crash = (
        "import signal, sys; open(sys.argv[1] + '/started', 'w');"
        "print('noise\\n' * 99, 'LLVM ERROR', flush=True); signal.raise_signal(15)"
    )
    monkeypatch.setattr(worker, "_COMMAND", ("-c", crash))
    result = command(
        digits[0], "--data", digits[0].with_name("samples.npz"), "-o", tmp_path / "out"
    )
    assert result.exit_code == 3
    assert "TensorFlow crashed" in result.stderr
    assert "LLVM ERROR" in result.stderr
    assert len(result.stderr.splitlines()) < 7
    assert not (tmp_path / "out").exists()
    assert not list(cache.glob("[0-9a-f]" * 32))


def test_samples_of_the_wrong_shape_are_refused_before_tensorflow_starts(digits, monkeypatch):
    monkeypatch.delattr(runner, "run")
    with pytest.raises(InputError, match="sample 0 is 4x8x1, and the model takes 8x8x1") as refusal:
        load_model(digits[0], digits[1][:, :4])
    assert refusal.value.hint == "Give an array of N x 8x8x1."


def test_a_wrecked_model_exits_1_with_its_report_and_is_not_written(quantize, digits, tmp_path):
    np.save(tmp_path / "faint.npy", digits[1][:40] / 100)
    data = "--data", tmp_path / "faint.npy", "--eval-data", digits[0].with_name("samples.npz")
    result = command(digits[0], *data, "-o", tmp_path / "out.tflite", "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["accuracy"]["agreement"] < 0.5
    assert not (tmp_path / "out.tflite").exists()
    result = command(digits[0], *data, "-o", tmp_path / "out.tflite", "--accept", "all", "-v")
    assert result.exit_code == 0
    assert "int8 confusion" in result.stdout


def test_convert_replaces_only_a_file_that_it_wrote(quantize, digits, tmp_path):
    path, x, _ = digits
    for content in (b"notes", small_cnn()):
        (output := tmp_path / "theirs.tflite").write_bytes(content)
        with pytest.raises(InputError, match="not a model that tinykiln converted"):
            convert(path, x[:20], output)
        assert output.read_bytes() == content
    first = convert(path, x[:20], output := tmp_path / "ours.tflite")
    second = convert(path, x[20:40], output)
    assert first.graph.source != second.graph.source == output.read_bytes()


def test_a_hybrid_model_is_never_made_and_needs_samples_too(keras2, digits, tmp_path):
    import tensorflow as tf

    result = command(digits[0], "-o", tmp_path / "out.tflite")
    assert result.exit_code == 2
    assert "--data" in result.stderr

    layers = keras2.layers
    parts = keras2.Input((8, 8, 1), 1), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(10)
    converter = tf.lite.TFLiteConverter.from_keras_model(keras2.Sequential(parts))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    (tmp_path / "hybrid.tflite").write_bytes(converter.convert())
    result = command(tmp_path / "hybrid.tflite", "-o", tmp_path / "out.tflite")
    assert result.exit_code == 2
    assert "is a hybrid model" in result.stderr
    assert "--data" in result.stderr
    assert not (tmp_path / "out.tflite").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input-range", "0-1"], "Write it like"),
        (["--input-range", "1:1"], "two different numbers"),
        (["--input-scale", "1/0"], "Write it like"),
        (["--input-shape", "8x0x1"], "whole numbers"),
        (["--min-agreement", "101"], "0 to 100"),
        (["--eval-data", "missing.npz"], "no such file"),
        (["--custom-layers", "missing.py"], "cannot read"),
    ],
)
def test_a_bad_option_is_refused_before_tensorflow_starts(
    digits, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.delattr(runner, "run")
    data = digits[0].with_name("samples.npz")
    result = command(digits[0], "--data", data, "-o", tmp_path / "out.tflite", *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)
