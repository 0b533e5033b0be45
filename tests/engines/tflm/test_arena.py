import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.front_ends import graph_of
from tests.support.builder import Builder, random_inputs
from tests.support.flatbuffer import pack, schema, unpack
from tests.support.random_graphs import random_model
from tinykiln.cpus import GENERIC
from tinykiln.engines import compile_tflm
from tinykiln.engines.tflm.arena import plan_arena
from tinykiln.engines.tflm.buffers import KernelBuild
from tinykiln.engines.tflm.program import OFFLINE_PLAN, program_of
from tinykiln.features.settings import FRONT_END_KINDS, FrontEnd
from tinykiln.model.graph import parse
from tinykiln.model.reference import Reference


def classifier():
    """Conv2D, MaxPooling2D, Flatten and Dense. Its tensors decide."""
    b = Builder(0)
    x = b.pool(b.conv(b.input((1, 28, 28, 1)), 8, size=3))
    return b.build(b.dense(b.flatten(x), 10))


def many_channels():
    """What a kernel inspects as it prepares is far larger than any tensor."""
    b = Builder(0)
    return b.build(b.conv(b.input((1, 1, 1, 4)), 1024, size=1))


def many_layers():
    """The planner's tables are far larger than any tensor."""
    b = Builder(0)
    x = b.input((1, 4))
    for _ in range(100):
        x = b.reshape(x, (1, 4))
    return b.build(x)


def wide_windows():
    """CMSIS-NN's scratch buffers are as large as the tensors."""
    b = Builder(0)
    x = b.conv(b.input((1, 5, 5, 64)), 64, size=5, padding="SAME")
    return b.build(b.pool(b.depthwise(x, size=5, padding="SAME"), "average", size=5))


def works_in_the_wheel(attempts):
    """For each graph and arena size, whether its array allocates there and is exact."""
    requests = []
    for graph, size in attempts:
        (inputs,) = random_inputs(graph, 1)
        values = Reference(graph).run(inputs)
        outputs = [values[tensor].tobytes() for tensor in graph.outputs.values()]
        requests.append((compile_tflm(graph, GENERIC).array, size, inputs, outputs))
    command = [sys.executable, "-P", Path(__file__).with_name("wheel_worker.py")]
    result = subprocess.run(command, input=pickle.dumps(requests), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return [status == b"0" for status in result.stdout.split()]


def with_offline_plan(model, offsets):
    edited = unpack(model)
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data = np.array([1, 0, len(offsets), *offsets], "<i4").view(np.uint8)
    entry.name, entry.buffer = OFFLINE_PLAN, len(edited.buffers)
    edited.buffers, edited.metadata = [*edited.buffers, buffer], [entry]
    return pack(edited)


def spread_out():
    """An offline plan puts its input far up the arena."""
    count = len(unpack(classifier()).subgraphs[0].tensors)
    return with_offline_plan(classifier(), [40_000, *[-1] * (count - 1)])


def test_the_stated_arena_allocates_to_the_byte_and_half_of_it_does_not():
    # The wheel has 64-bit pointers, so this holds the rules, and the next test the 32-bit sizes.
    shaped = [parse(model()) for model in (classifier, many_channels, many_layers, spread_out)]
    graphs = shaped + [parse(random_model(seed)) for seed in range(25)]
    sizes = {g: compile_tflm(g, GENERIC, pointer_bytes=8).arena_bytes for g in graphs}
    verdicts = works_in_the_wheel([*sizes.items(), *((g, sizes[g] // 2) for g in shaped)])
    assert verdicts == [True] * len(graphs) + [False] * len(shaped)


def test_the_stated_arena_holds_what_the_signal_operators_keep():
    # With long frames, those buffers are most of the arena.
    graphs = [graph_of(FrontEnd.of(kind, frame_ms=128)) for kind in FRONT_END_KINDS]
    graphs = [parse(graph.source) for graph in graphs]
    sizes = {g: compile_tflm(g, GENERIC, pointer_bytes=8).arena_bytes for g in graphs}
    verdicts = works_in_the_wheel([*sizes.items(), *((g, sizes[g] * 3 // 4) for g in graphs)])
    assert verdicts == [True] * len(graphs) + [False] * len(graphs)


#: The least arenas that allocate on an emulated Cortex-M7, with reference kernels and with
#: CMSIS-NN, by bisection. engines/tflm/arena.py names the releases.
_LEAST = {
    classifier: (8784, 8832),
    many_channels: (21280, 21280),
    many_layers: (18368, 18368),
    wide_windows: (4944, 11360),
}


@pytest.mark.parametrize("model", _LEAST)
def test_a_32_bit_arena_is_enough_and_little_more(model):
    program = program_of(parse(model()))
    for kernels, least in zip((KernelBuild.REFERENCE, KernelBuild.DSP), _LEAST[model], strict=True):
        assert least <= plan_arena(program, [kernels]).size <= 1.25 * least


def test_a_plan_for_other_tensors_is_dropped():
    stale = parse(with_offline_plan(classifier(), [40_000]))
    plain = compile_tflm(parse(classifier()), GENERIC)
    assert compile_tflm(stale, GENERIC).files == plain.files
