"""What `convert` says and writes."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.support.builder import Builder
from tests.support.commands import fields, run

MEAN = np.array([0.485, 0.456, 0.406])
DEVIATION = np.array([0.229, 0.224, 0.225])
SCALED = "--input-scale 1/58.395,1/57.12,1/57.375 --input-offset=-2.1179,-2.0357,-1.8044"
CONVERT = "convert net.onnx --data photos.npz"


@pytest.fixture(autouse=True)
def _beside_a_model_that_takes_normalized_images(tmp_path, monkeypatch):
    """Its four classes are much red, little red, much green and little green."""
    monkeypatch.chdir(tmp_path)
    weights = np.float32([[1, -1, 0, 0], [0, 0, 1, -1], [0, 0, 0, 0]])
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["mean"]),
        helper.make_node("Flatten", ["mean"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, 4, 4])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 4])],
        [numpy_helper.from_array(weights, "weights")],
    )
    operators = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=operators, ir_version=8), "net.onnx")

    labels = np.arange(120) % 4
    noise = np.random.default_rng(0).normal(0, 0.2, (120, 4, 4, 3))
    normalized = weights.T[labels][:, None, None, :] + noise
    pixels = np.clip(255 * (normalized * DEVIATION + MEAN), 0, 255).astype(np.uint8)
    np.savez("photos.npz", x=pixels, y=labels)


def test_it_names_its_output_and_ends_with_a_verdict_in_a_few_lines():
    lines = run(f"{CONVERT} {SCALED}").stdout.splitlines()
    assert len(lines) <= 6 and lines[-1] == "net passes the accuracy check"
    assert lines[-2] == f"wrote net.tflite: {Path('net.tflite').stat().st_size:,} B"

    detail = run(f"{CONVERT} {SCALED} --verbose").stdout
    assert all(words in detail for words in ("RMS error", "layers that lose", "int8 confusion"))
    assert detail.endswith("net passes the accuracy check\n")
    assert fields(f"{CONVERT} {SCALED} -v") == fields(f"{CONVERT} {SCALED}")


def test_the_usual_output_is_never_the_model_itself():
    run(f"{CONVERT} {SCALED}")
    before = Path("net.tflite").read_bytes()
    assert fields("convert net.tflite --class-names a,b,c,d")["output"] == "net_int8.tflite"
    assert Path("net.tflite").read_bytes() == before


@pytest.mark.parametrize("scaling", ["", "--input-range 0:1"])
def test_a_model_that_lacks_the_normalization_of_imagenet_is_told_its_options(scaling):
    error = fields(f"{CONVERT} {scaling} --html page.html", 1)["error"]
    assert "wrong range" in error["message"] and "normalized as for ImageNet" in error["hint"]
    assert SCALED in error["hint"] and not Path("net.tflite").exists()
    page = Path("page.html").read_text()
    assert ">failed<" in page and "ImageNet" in page and "true \\ chosen" in page


def test_the_verdict_does_not_hide_a_rule_that_was_accepted():
    assert "only because --accept lets it break 'range'" in run(f"{CONVERT} --accept all").stdout


def test_a_check_explains_a_failed_conversion_to_the_pull_request():
    run("check net.onnx --data photos.npz --board host --markdown r.md --save r.json", 1)
    text = Path("r.md").read_text()
    assert "`net` is not accurate enough" in text and "ImageNet" in text
    assert not Path("r.json").exists()


def test_with_a_board_only_a_model_that_fits_is_written():
    line = f"{CONVERT} {SCALED} --board host"
    assert not fields(f"{line} --max-ram 16", 1)["fits"] and not Path("net.tflite").exists()
    assert run(line).stdout.endswith("net passes the accuracy check, and fits host\n")


def test_the_board_of_a_project_does_not_make_convert_link():
    Path("tinykiln.toml").write_text('board = "host"\nmax_ram = 16')
    assert "fits" not in fields(f"{CONVERT} {SCALED}")


def test_the_page_shows_the_front_end_the_memories_and_the_bits():
    b = Builder()
    features = b.input((1, 10, 8), quantization=(0.1, -128))
    Path("sound.tflite").write_bytes(b.build(b.dense(b.flatten(features), 2)))
    options = "--features logmel --class-names <b>,other --board host --html page.html"
    run(f"convert sound.tflite {options}")
    page = Path("page.html").read_text()
    assert re.search("<dt>front end<dd>logmel at 16,000 Hz: 8 bands", page)
    assert "8 bits in 1 of 1 layers" in page and "Budget on host" in page
    assert "<dt>classes<dd>&lt;b&gt;, other" in page
