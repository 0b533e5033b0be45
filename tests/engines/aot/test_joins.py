"""The parts of a joined tensor are made in place where that is safe, and copied where it is not."""

import pytest

from tests.support.builder import Builder
from tests.support.runners import assert_exact_on_arm, assert_exact_on_host
from tests.support.small_cores import assert_exact, machine_for
from tests.support.unrolled import unrolled_model
from tinykiln.model.graph import parse

FIXED = (0.05, 0)


def copies(library):
    return sum(step.summary == "concatenate" for step in library.steps)


def test_the_steps_of_an_rnn_write_straight_into_its_sequence():
    model = unrolled_model(30, units=16, cell="simple", same_scales=True, sequences=True)
    library = assert_exact_on_host(parse(model))
    assert copies(library) == 0
    assert library.arena_bytes < 1.5 * 30 * 16


def test_parts_at_odd_offsets_are_written_with_no_unaligned_access():
    model = unrolled_model(16, units=5, cell="simple", same_scales=True, sequences=True)
    machine = machine_for(model, "cortex-m0plus", "-O2")
    unaligned = machine.watch_alignment()
    assert copies(assert_exact(machine).library) == 0
    assert not unaligned
    assert_exact_on_arm(parse(model))


@pytest.mark.parametrize("odd_part", ["input", "output", "twice", "slice", "constant"])
def test_a_part_that_has_a_place_of_its_own_is_copied(odd_part):
    b = Builder(1)
    x = b.input((1, 8), quantization=FIXED)
    first, second = (b.dense(x, 8, quantization=FIXED) for _ in range(2))
    third = {"input": x, "twice": first, "constant": b.random_constant((1, 8), FIXED)}.get(odd_part)
    if third is None:
        third = b.dense(x, 8, quantization=FIXED)
    if odd_part == "slice":
        third, _ = b.move("SPLIT", [b.constant(1), third], [(1, 4)] * 2, like=x, num_splits=2)
    joined = b.concatenate([first, second, third])
    outputs = (joined, third) if odd_part == "output" else (joined,)
    library = assert_exact_on_host(parse(b.build(*outputs)))
    # A constant is first brought into the arena, and that can be done in place.
    assert copies(library) == (0 if odd_part == "constant" else 1)


def test_a_join_is_copied_where_holding_it_early_would_raise_the_peak():
    b = Builder(2)
    small = b.dense(b.input((1, 400)), 4, quantization=FIXED)
    joined = b.concatenate([small, b.dense(small, 100, quantization=FIXED)])
    assert copies(assert_exact_on_host(parse(b.build(joined)))) == 1


@pytest.mark.parametrize("seed", range(6))
def test_random_joins_and_slices_of_vectors_are_exact_in_any_order(seed):
    b = Builder(seed)
    made = [b.input((1, 6), quantization=FIXED), b.input((1, 4), quantization=FIXED)]
    for _ in range(30):
        x, kind = b.pick(made[-6:]), b.rng.random()
        if kind < 0.55:
            made.append(b.dense(x, int(b.rng.integers(1, 9)), quantization=FIXED))
        elif kind < 0.7 and x.shape[1] > 1:
            box = [b.constant([0, 1]), b.constant([1, -1])]
            made.append(b.move("SLICE", [x, *box], (1, x.shape[1] - 1)))
        else:
            others = [b.pick(made[-6:]) for _ in range(b.rng.integers(1, 3))]
            made.append(b.concatenate(list(dict.fromkeys([x, *others]))))
    read = {tensor for node in b.nodes for tensor in node.inputs}
    outputs = [tensor for tensor in made[2:] if tensor not in read]
    assert_exact_on_host(parse(b.build(*outputs)), flags=("-O0",), keep_input=seed % 2 == 0)
