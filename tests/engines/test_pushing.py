import numpy as np
import pytest

from tests.support import windows
from tests.support.windows import INPUT_TAG, OUTPUT_TAG, RESTART
from tinykiln.cpus import CORTEX_M4, GENERIC
from tinykiln.engines import Explanation, compile_graph
from tinykiln.model.reference import Reference


def cuttings(values, rng):
    """All at once, one at a time, and in random blocks of which some are empty."""
    yield [values]
    yield np.split(values, len(values))
    for _ in range(6):
        yield np.split(values, np.sort(rng.integers(0, len(values) + 1, rng.integers(1, 40))))


def expected_records(library, window, values, stride=None):
    """Works on the whole stream at once, so it shares no logic with the host's `push`."""
    row_of = window.row_function()
    starts = range(0, len(values) - window.frame.size + 1, window.hop)
    frames = [row_of(values[start : start + window.frame.size]) for start in starts]
    rows = np.stack([frame[window.row].ravel() for frame in frames])
    firsts = range(0, len(rows) - window.rows + 1, stride or window.stride)
    inputs = [rows[first : first + window.rows] for first in firsts]
    network = Reference(library.graph)
    invokes = [network.run([each]) for each in inputs]
    (output,) = library.graph.outputs.values()
    records = {
        INPUT_TAG: b"".join(each.tobytes() for each in inputs),
        OUTPUT_TAG: b"".join(each[output].tobytes() for each in invokes),
    }
    for index, step in enumerate(library.steps):
        if step.tensor is not None:
            runs = frames if index < library.pushed_steps else invokes
            records[index] = b"".join(map(step.expected, runs))
    return records


def assert_any_blocks_are_exact(library, window, push, stride=None):
    rng = np.random.default_rng(0)
    count = window.frame.size + (window.rows + 5 * window.stride) * window.hop + window.hop // 2
    values = windows.noise(window, count, rng)
    expected = expected_records(library, window, values, stride)
    assert len(set(expected[INPUT_TAG])) > 20
    for blocks in cuttings(values, rng):
        records = push(blocks)
        assert {tag: records[tag] for tag in expected} == expected


@pytest.mark.parametrize(
    ("frame", "hop", "rows", "stride", "flat"),
    [(30, 20, 9, 2, False), (17, 3, 7, 7, True), (8, 8, 1, 1, True), (6, 11, 4, 6, False)],
)
def test_any_blocks_of_sound_give_the_hosts_bytes_with_each_frame_computed_once(
    tmp_path, frame, hop, rows, stride, flat
):
    graph = windows.network(rows, 5, flat=flat)
    window = windows.sound_window(graph, frame, hop, 5, stride, stride_may_change=rows != stride)
    library = compile_graph(graph, GENERIC, window=window, optimize="ram")
    assert_any_blocks_are_exact(library, window, windows.build_pusher(library, tmp_path))


@pytest.mark.parametrize("raw", [np.int16, np.float32])
def test_any_blocks_of_readings_give_the_hosts_bytes(tmp_path, raw):
    graph = windows.network(12, 3)
    window = windows.reading_window(graph, 3, 5, raw)
    library = compile_graph(graph, GENERIC, window=window)
    assert_any_blocks_are_exact(library, window, windows.build_pusher(library, tmp_path))


def test_firmware_may_choose_the_stride_and_drop_what_it_has_pushed(tmp_path):
    graph = windows.network(6, 3, flat=True)
    window = windows.reading_window(graph, 3, 6, np.int16)
    library = compile_graph(graph, GENERIC, window=window)
    push = windows.build_pusher(library, tmp_path, stride=1)
    dropped = np.arange(14, dtype=np.int16)

    def push_after_a_gap(blocks):
        records = push([dropped, RESTART, *blocks])
        # The four whole readings before the gap were scaled too.
        return records | {0: records[0][12:]}

    assert_any_blocks_are_exact(library, window, push_after_a_gap, stride=1)


@pytest.mark.parametrize(("frame", "hop", "stride"), [(30, 20, 2), (6, 11, 6)])
def test_the_hosts_push_gives_what_the_whole_stream_does(frame, hop, stride):
    graph = windows.network(4, 5, flat=True)
    window = windows.sound_window(graph, frame, hop, 5, stride)
    library = compile_graph(graph, GENERIC, window=window)
    parts = [sample.raw for sample in windows.recording(library, 4)]
    push = window.start()
    inputs = b"".join(push(part).input.tobytes() for part in parts)
    assert inputs == expected_records(library, window, np.concatenate(parts))[INPUT_TAG]


def test_a_front_end_works_in_bytes_that_the_network_uses_too():
    graph = windows.network(40, 16)
    window = windows.sound_window(graph, 200, 100, 16, 4)
    alone = compile_graph(graph, CORTEX_M4, keep_input=True, optimize="flash")
    library = compile_graph(graph, CORTEX_M4, window=window, optimize="flash")
    lasting = [block for block in library.blocks if block.kind in ("frame", "state", "counters")]
    # The 200 bytes of the narrowed frame add nothing.
    assert library.arena_bytes < alone.arena_bytes + sum(len(each.span) for each in lasting) + 100


def test_the_cycles_of_a_row_are_apart_from_those_of_an_invoke():
    graph = windows.network(9, 5, flat=True)
    alone = compile_graph(graph, CORTEX_M4, optimize="speed")
    often, seldom = (
        compile_graph(
            graph,
            CORTEX_M4,
            window=windows.sound_window(graph, 30, 20, 5, stride),
            optimize="speed",
        )
        for stride in (1, 9)
    )
    assert often.cycles == seldom.cycles == alone.cycles
    pushed = [[step.cycles for step in each.steps[: each.pushed_steps]] for each in (often, seldom)]
    assert pushed[0] == pushed[1]
    assert often.pushing.row_cycles > seldom.pushing.row_cycles > sum(pushed[0])
    text = str(Explanation.of(often))
    assert f"Steps 0 to {often.pushed_steps - 1} run in push" in text
    assert "the last rows that were pushed" in text
