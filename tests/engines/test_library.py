import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.machine import Machine, link, write_files
from tests.support.builder import Builder, random_inputs
from tests.support.runners import WARNINGS
from tinykiln.conversion.samples import Preprocessing, Record
from tinykiln.cpus import CORTEX_M4, CORTEX_M7, GENERIC
from tinykiln.engines import compile_graph
from tinykiln.errors import InputError
from tinykiln.model.graph import parse

M4 = CORTEX_M4


def network(b, x):
    for channels in (8, 16):
        x = b.conv(b.depthwise(x, activation="RELU"), channels, size=1, activation="RELU")
    return b.dense(b.mean(x), 4)


def small_graph():
    b = Builder(seed=1)
    return parse(b.build(network(b, b.input((1, 24, 24, 4)))))


def machine_for(graph, **options):
    library = compile_graph(graph, M4, **options)
    return Machine(library, M4, link(library, M4))


def test_class_names_reach_c_as_they_were_written(tmp_path):
    names = ("count", "Count", 'a"b\\n??/ */', "\u00fcber\n7")
    graph = replace(small_graph(), metadata={Record.KEY: Record(classes=names).encode()})
    write_files(compile_graph(graph, GENERIC), tmp_path)
    (tmp_path / "main.c").write_text(
        """#include <stdio.h>
        #include "model.h"
        static const char *const names[MODEL_CLASS_COUNT] = MODEL_CLASS_NAMES;
        int main(void)
        {
            printf("%s|%s|%s", names[MODEL_CLASS_COUNT_1], names[2], names[MODEL_CLASS_BER_7]);
            return 0;
        }\n"""
    )
    subprocess.run(["gcc", *WARNINGS, "main.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]).decode() == "|".join(names[1:])


def test_a_kept_input_can_be_invoked_again():
    machine = machine_for(graph := small_graph(), keep_input=True)
    (sample,) = random_inputs(graph, 1)
    (first,) = machine.run(sample)
    assert machine.cpu.mem_read(machine.call("input"), sample[0].nbytes) == sample[0].tobytes()
    machine.call("invoke")
    np.testing.assert_array_equal(machine.read_outputs()[0], first)


def test_several_outputs_outlast_the_writing_of_several_inputs():
    b = Builder(seed=2)
    x, state = b.input((1, 12, 12, 4)), b.input((1, 12, 12, 4))
    machine = machine_for(graph := parse(b.build(b.add(x, state), b.conv(x, 4), state)))
    first, second = random_inputs(graph)
    before = machine.run(first)
    machine.write_inputs(second)
    np.testing.assert_array_equal(machine.read_outputs(), before)


def test_an_index_that_the_model_lacks_gives_null():
    machine = machine_for(small_graph())
    assert (machine.call("input", 1), machine.call("output", 1)) == (0, 0)


def test_a_fall_back_to_a_smaller_plan_reports_its_cost():
    b = Builder(seed=3)
    x = b.input((1, 40, 3, 2))
    for _ in range(3):
        x = b.conv(x, 8, activation="RELU")
    graph = parse(b.build(b.mean(x)))
    default = compile_graph(graph, M4)
    fitted = compile_graph(graph, M4, max_arena=default.least_arena_bytes)
    assert fitted.arena_bytes == default.least_arena_bytes < default.arena_bytes
    assert default.slowdown == 0 < fitted.slowdown < 0.5


def test_layers_of_one_shape_share_their_code():
    def kernels(depth):
        b = Builder(seed=4)
        x = b.input((1, 8, 8, 8), quantization=(0.05, -128))
        for _ in range(depth):
            x = b.conv(x, 8, activation="RELU", per_channel=False, quantization=(0.05, -128))
        return compile_graph(parse(b.build()), M4).files["model_arm.S"].count(".global")

    assert kernels(24) <= 2 * kernels(4)


def test_names_that_are_not_identifiers_stay_text_and_stay_apart(tmp_path):
    b = Builder(seed=5)
    names = ["a-b", "a_b", "count", "a_b_bytes", '*/ #error "', "größe\\"]
    total = b.input((1, 4), name="??/")
    for name in names:
        total = b.add(total, b.input((1, 4), name=name), name=f"{name} /*")
    library = compile_graph(parse(b.build()), GENERIC, name="Net2")
    macros = re.findall(r"#define (NET2_INPUT_\w+)", library.files["Net2.h"])
    assert len(set(macros)) == len(macros) == 1 + 5 * 7
    sources = write_files(library, tmp_path)
    subprocess.run(["gcc", *WARNINGS, "-fsyntax-only", *sources], check=True)
    subprocess.run(["g++", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "Net2.h"], check=True)


@pytest.mark.parametrize(
    "name", ["2-class", "a b", "", "_x", "a__b", "Arduino", "tinykiln_runner", "x" * 41]
)
def test_a_name_that_c_cannot_use_is_refused(name):
    with pytest.raises(InputError):
        compile_graph(small_graph(), M4, name=name)


@pytest.mark.parametrize("core", [CORTEX_M4, CORTEX_M7])
def test_assembly_keeps_nothing_below_the_stack_pointer(core):
    source = compile_graph(small_graph(), core).files["model_arm.S"]
    assembly = re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)
    uses = {re.sub(r"#[^\]]+", "#n", line) for line in re.findall(r"\S*sp[,\]].*", assembly)}
    assert uses == {"[sp, #n]", "sp, sp, #n"}


def test_the_header_quantizes_as_tflite_does(tmp_path):
    write_files(compile_graph(small_graph(), GENERIC), tmp_path)
    values = [0.0, 0.24, 0.25, -0.25, -0.74, 63.0, -70.0, 1e30, -1e30]
    calls = "".join(f'printf("%d ", model_quantize({value}f, 0.5f, 3));' for value in values)
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\n#include "model.h"\nint main(void) {{ {calls}\n'
        "return model_dequantize(-1, 0.5f, 3) != -2.0f; }\n"
    )
    subprocess.run(["gcc", *WARNINGS, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(tmp_path / "main", text=True)
    assert printed.split() == ["3", "3", "4", "2", "2", "127", "-128", "127", "-128"]


MOVED = Preprocessing((0.5,), (-506.5,))


@pytest.mark.parametrize(
    ("record", "macro"),
    [
        (Record().encode(), "X_SCALE"),
        (Record({"x": Preprocessing.of_range(-1, 1)}).encode(), "X_SCALE"),
        (Record({"x": Preprocessing((1.0,), (-1 / 3,))}).encode(), "X_SCALE"),
        (Record({"x": Preprocessing((1.0, 9.0))}).encode(), "X_NORMALIZED_SCALE"),
        (Record({"x": Preprocessing().then(MOVED)}).encode(), "X_NORMALIZED_SCALE"),
        # The first version of the record does not say whether a layer was moved.
        (b'{"preprocessing":{"x":{"scale":[0.00784313725490196],"offset":[-1.0]}}}', "X_SCALE"),
        (
            b'{"preprocessing":{"x":{"scale":[0.6666666871],"offset":[-675.3333129882812]}}}',
            "X_NORMALIZED_SCALE",
        ),
    ],
)
def test_no_scale_is_offered_for_raw_values_that_must_first_be_normalized(record, macro):
    b = Builder()
    graph = parse(b.build(b.dense(b.input((1, 2), name="x"), 2)))
    library = compile_graph(replace(graph, metadata={Record.KEY: record}), M4)
    assert re.findall(r"MODEL_INPUT_(\w+SCALE)", library.files["model.h"]) == [macro]
