"""What cropping, scaling and converting a camera's frame takes on the modelled Cortex-M4.

python -m benchmarks.cameras [--write]
"""

from dataclasses import replace

from benchmarks.measure import run_on_chip
from benchmarks.pages import markdown_table, print_or_write
from tests.support.builder import Builder
from tinykiln.arithmetic import round_up
from tinykiln.conversion.int8_inputs import with_camera
from tinykiln.conversion.samples import Camera
from tinykiln.cpus import CORTEX_M4
from tinykiln.engines import Library, compile_pushed, row_input_of
from tinykiln.model.graph import parse

_SIDE = 96
#: Each camera, and the channels of the model's input.
_CASES = (
    ("320x240:rgb565be", 3),
    ("320x240:yuyv", 3),
    ("320x240:yuyv", 1),
    ("320x240:grey", 1),
    ("160x120:rgb565be", 3),
    ("96x96:rgb565be", 3),
)
#: An "invoke" that pushes a frame, whose every row is the bytes after the library's own arena.
_PUSHER = """
#include "model.h"
int model_pushed_init(void *arena);
int model_init(void *arena) { return model_pushed_init(arena); }
void *model_input(void *arena, int index) { return (char *)arena + index; }
const void *model_output(void *arena, int index) { return (char *)arena + index; }
int model_invoke(void *arena)
{
    for (int row = 0; row < MODEL_ROWS; ++row) {
        model_push(arena, (model_raw *)arena + (MODEL_ARENA_BYTES + 3) / 4 * 4, MODEL_ROW_VALUES);
    }
    return !model_ready(arena);
}
"""


def camera_library(camera: str, channels: int, side: int = _SIDE) -> Library:
    """The part of a library that fills a square input, with no network behind it."""
    b = Builder(0)
    image = b.input((1, side, side, channels), quantization=(1.0, -128))
    graph = with_camera(parse(b.build(b.mean(image))), Camera.of(camera, None))
    return compile_pushed(graph, CORTEX_M4, row_input_of(graph))


def frame_cycles(library: Library) -> int:
    assert library.pushing and library.steps[0].variant
    pusher = replace(
        library,
        files={**library.files, "pusher.c": _PUSHER},
        arena_bytes=round_up(library.arena_bytes, 4) + library.pushing.frame,
    )
    calls = [0] * library.steps[0].variant.height
    return round(sum(run_on_chip(pusher, CORTEX_M4, [], calls).spent.values()))


def table() -> str:
    rows = []
    for camera, channels in _CASES:
        library = camera_library(camera, channels)
        assert library.pushing and library.steps[0].variant
        cycles = frame_cycles(library)
        figures = (cycles, cycles // library.pushing.rows, library.steps[0].variant.scratch_bytes)
        shape = f"{_SIDE}\u00d7{_SIDE}\u00d7{channels}"
        rows.append([f"`{camera}`", shape, *(f"{figure:,}" for figure in figures)])
    return markdown_table(["Camera", "Input", "Cycles a frame", "A row", "Sums, bytes"], rows)


if __name__ == "__main__":
    print_or_write(__doc__, "cameras", table)
