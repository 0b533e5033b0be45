import pytest

from tests.support.firmware import heavy_dense, small_cnn, stateful, wide_cnn
from tinykiln.cpus import CORTEX_M4, GENERIC
from tinykiln.engines import compile_graph
from tinykiln.model.graph import parse


@pytest.mark.parametrize("optimize", ["balanced", "speed", "ram"])
@pytest.mark.parametrize("model", [small_cnn, wide_cnn, stateful])
def test_the_blocks_fill_the_arena_and_hold_what_each_step_uses(model, optimize):
    library = compile_graph(parse(model()), GENERIC, optimize=optimize)
    assert 0 <= library.arena_bytes - max(block.span.stop for block in library.blocks) < 4
    for number, step in enumerate(library.steps):
        live = [block for block in library.blocks if number in block.steps]
        assert any(block.maker == number or block.kind in ("rows", "state") for block in live)
        assert sum(len(block.span) + 3 for block in live) >= step.ram_bytes


def test_resident_weights_count_as_in_use_while_every_layer_runs():
    library = compile_graph(parse(heavy_dense(256, 64)), CORTEX_M4, optimize="speed")
    weights = sum(len(block.span) for block in library.blocks if block.kind == "weights")
    assert weights >= 256 * 64
    assert all(weights < step.ram_bytes <= library.arena_bytes for step in library.steps)
