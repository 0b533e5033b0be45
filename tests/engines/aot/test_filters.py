"""What holds for convolutions on every core."""

import pytest

from tests.support.builder import Builder
from tests.support.runners import assert_exact_on_arm, assert_exact_on_host
from tests.support.small_cores import assert_exact, machine_for
from tinykiln.cpus import AVR, CORTEX_M4, GENERIC
from tinykiln.engines import compile_graph
from tinykiln.model.graph import parse

RUNS = {
    CORTEX_M4: lambda model: assert_exact_on_arm(parse(model)),
    GENERIC: lambda model: assert_exact_on_host(parse(model)),
    AVR: lambda model: assert_exact(machine_for(model, "atmega1284p")).library,
}


def dilated(dilation):
    """A sequence and an image, with windows that overhang both ends, neither, and only the last."""
    b = Builder(seed=1)
    x = b.conv(b.input((1, 1, 600, 2)), 4, (1, 3), dilation=(1, dilation))
    x = b.depthwise(x, (1, 2), dilation=(1, dilation), padding="VALID")
    x = b.pad(x, [(0, 0), (0, 0), (0, 17), (0, 0)])
    x = b.conv(x, 3, (1, 2), dilation=(1, 17), padding="VALID")
    image = b.conv(b.input((1, 70, 3, 2)), 4, stride=(3, 1), dilation=(20, 1))
    return b.build(x, b.depthwise(image, dilation=(17, 1)))


@pytest.mark.parametrize("core", RUNS)
def test_a_widely_dilated_window_takes_no_stack_for_the_rows_that_it_skips(core):
    narrow = compile_graph(parse(dilated(16)), core)
    assert RUNS[core](dilated(256)).stack_bytes <= narrow.stack_bytes


@pytest.mark.parametrize("core", [CORTEX_M4, AVR])
def test_a_long_sequence_of_one_channel_is_streamed(core):
    b = Builder()
    x = b.pad(b.input((1, 1, 100, 1)), [(0, 0), (0, 0), (0, 9900), (0, 0)])
    graph = parse(b.build(b.mean(b.relu(b.conv(x, 1, (1, 2))))))
    assert compile_graph(graph, core, optimize="ram").arena_bytes < 10_000 / 4
