"""What the compiler says about its plan is true of the code that it writes."""

import re
from pathlib import Path

import pytest

import tinykiln
from tests.support.builder import Builder
from tests.support.commands import fields, run
from tests.support.firmware import small_cnn, stateful, wide_cnn
from tests.support.unrolled import unrolled_model
from tinykiln.cpus import CORTEX_M4
from tinykiln.engines import Compiler, compile_graph
from tinykiln.engines.aot import compile as driver
from tinykiln.model.graph import parse


def gru():
    return unrolled_model(9, same_scales=True)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_command_line_json_and_python_give_one_explanation():
    Path("m.tflite").write_bytes(wide_cnn())
    command = "export m.tflite --cpu cortex-m4 -o out"
    explanation = tinykiln.export("m.tflite", "out", cpu="cortex-m4").explanation
    assert isinstance(explanation, tinykiln.Explanation)
    assert str(explanation) in run(f"{command} --explain").stdout
    assert (found := fields(f"{command} --explain")["explanation"]) == explanation.as_dict()
    assert "explanation" not in fields(command)

    source = Path("out/model.c").read_text()
    assert all(f"{layer['variant']['function']}(" in source for layer in found["layers"])
    assert [group["kind"] for group in found["schedule"]] == ["stream"]


def test_a_loop_is_listed_once_as_text_and_in_full_as_json():
    Path("m.tflite").write_bytes(gru())
    explanation = tinykiln.export("m.tflite", "out", cpu="avr").explanation
    assert "a loop of 8 passes" in str(explanation)
    assert str(explanation).count("MACs") < 6
    assert sum("MACs" in layer["summary"] for layer in explanation.as_dict()["layers"]) == 17


def test_an_interpreted_model_is_explained_without_variants():
    Path("m.tflite").write_bytes(small_cnn())
    command = "export m.tflite --engine tflm --explain -o out"
    assert "Layers" in run(command).stdout
    assert {layer["variant"] for layer in fields(command)["explanation"]["layers"]} == {None}


@pytest.mark.parametrize("model", [small_cnn, wide_cnn, stateful, gru])
def test_every_offset_in_model_c_can_be_looked_up_in_its_map(model):
    source = compile_graph(parse(model()), CORTEX_M4, optimize="ram").files["model.c"]
    lines = re.findall(r"^ \* +(\d+) +(\d+) +\d+  \w", source, re.MULTILINE)
    offsets = re.findall(r"arena \+ (\d+)", source)
    assert offsets
    for offset in offsets:
        assert any(int(first) <= int(offset) <= int(last) for first, last in lines)


def test_resident_weights_are_named_for_their_layer_in_the_map_and_the_page():
    b = Builder()
    Path("m.tflite").write_bytes(b.build(b.dense(b.input((1, 256)), 64, name="wide")))
    target = "m.tflite --board nucleo_f446re --optimize speed"
    assert "the weights of wide" in run(f"export {target} --explain -o out").stdout
    fields(f"check {target} --html r.html")
    page = Path("r.html").read_text()
    assert ">wide weights<" in page
    for kind in re.findall(r'<i class="(\w+)" style="left', page):
        assert re.search(rf"\.{kind}\b[^{{]*{{ --colour", page)


def test_a_layers_name_cannot_end_the_maps_comment():
    b = Builder()
    x = b.dense(b.dense(b.input((1, 4)), 4, name="x */\n#error"), 4)
    source = compile_graph(parse(b.build(x)), CORTEX_M4).files["model.c"]
    assert source.index("*/") > source.rindex("during steps")
    assert "\n#error" not in source


def test_a_compiler_lowers_once_and_gives_for_each_limit_what_a_fresh_one_would(monkeypatch):
    graph, lowerings, lower = parse(wide_cnn()), [], driver.lower
    default = compile_graph(graph, CORTEX_M4)
    limits = (None, default.arena_bytes - 1, 0, None)
    fresh = [compile_graph(graph, CORTEX_M4, max_arena=limit) for limit in limits]
    monkeypatch.setattr(driver, "lower", lambda *args: lowerings.append(args) or lower(*args))
    compiler = Compiler(graph, CORTEX_M4)
    assert [compiler.library(max_arena=limit) for limit in limits] == fresh
    assert len(lowerings) == 1
