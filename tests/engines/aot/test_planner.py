import math
import random
from dataclasses import replace

import pytest

from tinykiln.engines.aot.plan import (
    Planner,
    Problem,
    RowAccess,
    Task,
    TaskOption,
    UnsafePlanError,
    check,
)
from tinykiln.engines.aot.plan.allocate import allocate
from tinykiln.engines.aot.plan.search import Search
from tinykiln.engines.aot.plan.segment import SegmentBuilder


class Network:
    """Builds a problem from layers that have only heights, row sizes and windows."""

    def __init__(self):
        self.sizes, self.heights, self.tasks, self.inputs = [], [], [], set()

    def buffer(self, height, row):
        self.sizes.append(height * row)
        self.heights.append(height)
        return len(self.sizes) - 1

    def input(self, height, row):
        self.inputs.add(buffer := self.buffer(height, row))
        return buffer

    def task(self, reads, output, height, scratch=0, accumulators=0, bands=(1, 2, 4)):
        bands = {min(band, height) for band in (*bands, height)}
        work = 40 * max(self.sizes[output], self.sizes[reads[0].buffer])
        options = tuple(TaskOption(b, work + 60 * -(-height // b), scratch) for b in sorted(bands))
        self.tasks.append(Task(tuple(reads), output, height, options, accumulators))
        return output

    def window(self, source, row, size=3, stride=1, pad=1, **options):
        height = max((self.heights[source] + 2 * pad - size) // stride + 1, 1)
        read = RowAccess(source, self.heights[source], size, stride, pad, contiguous=False)
        return self.task([read], self.buffer(height, row), height, **options)

    def join(self, sources, row, **options):
        height = self.heights[sources[0]]
        reads = [
            RowAccess(s, height)
            if self.heights[s] == height
            else RowAccess(s, 1, stride=0, streams=False)
            for s in sources
        ]
        return self.task(reads, self.buffer(height, row), height, **options)

    def pool(self, source, size):
        height = self.heights[source]
        return self.task(
            [RowAccess(source, height)], self.buffer(1, size), height, accumulators=4 * size
        )

    def problem(self, **options):
        read = {read.buffer for task in self.tasks for read in task.reads}
        outputs = frozenset(task.output for task in self.tasks if task.output not in read)
        sizes, tasks = tuple(self.sizes), tuple(self.tasks)
        return Problem(sizes, tasks, frozenset(self.inputs), outputs, **options)


def random_problem(seed):
    rng, net = random.Random(seed), Network()
    made = [net.input(rng.randint(1, 40), rng.randint(1, 90)) for _ in range(rng.choice([1, 1, 2]))]
    for _ in range(rng.randint(1, 14)):
        source = made[-1] if rng.random() < 0.75 else rng.choice(made)
        row, kind = rng.randint(1, 200), rng.random()
        options = {"scratch": rng.choice([0, 30, 300]), "bands": rng.sample(range(1, 6), 2)}
        if kind < 0.6:
            size = rng.randint(1, 5)
            stride, pad = rng.choice([1, 1, 1, 2, 3]), rng.choice([size // 2, 0, -1, size])
            made.append(net.window(source, row, size, stride, pad, **options))
        elif kind < 0.93:
            made.append(net.join([source, *rng.choices(made, k=rng.randint(0, 2))], row, **options))
        else:
            made.append(net.pool(source, row))
    return net.problem(keep_inputs=rng.random() < 0.2, refill=rng.choice([0, 200]))


def chain(length, height=32, row=256):
    net = Network()
    last = net.input(height, 16)
    for _ in range(length):
        last = net.window(last, row)
    net.pool(last, 8)
    return net.problem()


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_every_plan_of_a_branching_graph_is_safe_and_fits_its_limit(first):
    for seed in range(first, first + 50):
        planner = Planner(problem := random_problem(seed))
        limit = random.Random(seed).randint(
            *sorted((planner.smallest.arena, planner.cheapest().arena))
        )
        fitted = planner.cheapest(limit)
        assert fitted.arena <= limit
        assert fitted.cycles <= planner.smallest.cycles * 1.001
        for plan in (planner.cheapest(), planner.smallest, fitted):
            check(problem, plan)


@pytest.mark.parametrize("seed", [16, 22, 23])
def test_a_smaller_plan_is_found_where_the_least_estimate_packs_badly(seed):
    search = Search(problem := random_problem(seed))
    partitions = (search.cheapest(limit) for limit in search.limits)
    least = min(allocate(problem, each).arena for each in partitions if each)
    assert Planner(problem).cheapest(least).arena == least


def arriving(problem):
    """The same problem, in which the first input arrives by rows."""
    first = min(problem.inputs)
    reads = [read for task in problem.tasks for read in task.reads if read.buffer == first]
    height = max((read.height for read in reads), default=1)
    receiver = Task((), first, height, (TaskOption(1, 100),))
    tasks = (receiver, *problem.tasks)
    return replace(problem, tasks=tasks, inputs=problem.inputs - {first}, receives=True)


def test_every_plan_for_an_input_that_arrives_by_rows_is_safe():
    for seed in range(50):
        planner = Planner(problem := arriving(random_problem(seed)))
        for plan in (planner.cheapest(), planner.smallest):
            check(problem, plan)


def test_even_the_fastest_plan_never_holds_an_arriving_input_whole():
    plan = Planner(arriving(chain(3))).cheapest()
    assert 0 in plan.rings or 0 in plan.scattered


def test_an_arriving_input_is_collected_where_streaming_it_would_take_more():
    net = Network()
    wide = net.window(net.input(32, 8), 256)
    state = net.buffer(1, 8)
    net.task(
        [RowAccess(wide, 32), RowAccess(state, 1, stride=0, streams=False)], net.buffer(32, 8), 32
    )
    problem = arriving(net.problem(state=frozenset([state])))
    assert Planner(problem).smallest.arena < 32 * 256 // 4


def test_the_checker_refuses_to_let_arriving_rows_meet_another_input():
    net = Network()
    net.join([net.input(32, 64), net.input(32, 64)], 1)
    problem = arriving(net.problem())
    assert len(Planner(problem).smallest.segments[0]) == 1
    with pytest.raises(UnsafePlanError, match="while rows arrive"):
        check(problem, Planner(replace(problem, receives=False)).smallest)


def test_a_tight_placement_is_safe_and_often_smaller():
    savings = []
    for seed in range(40):
        search = Search(problem := random_problem(seed))
        partition = search.cheapest(search.least_limit(math.inf))
        tight = allocate(problem, partition, tight=True)
        check(problem, tight)
        savings.append(allocate(problem, partition).arena - tight.arena)
    assert sum(saving > 0 for saving in savings) >= 5


def test_a_chain_packs_from_both_ends_where_largest_first_leaves_holes():
    net = Network()
    last = net.input(1, 2160)
    for size, scratch in [(3888, 4608), (3888, 0), (2160, 4368)]:
        last = net.join([last], size, scratch=scratch)
    partition = Search(problem := net.problem()).cheapest(20_000)
    assert allocate(problem, partition, tight=True).arena == 2160 + 3888 + 4608


def test_streaming_holds_a_few_rows_of_each_layer():
    assert Planner(chain(4)).smallest.arena <= 32 * 16 + 4 * 3 * 256


def test_a_single_layer_writes_over_the_input_that_it_has_finished_with():
    net = Network()
    net.window(net.input(64, 100), 100)
    assert Planner(net.problem()).smallest.arena <= (64 + 3) * 100


def test_kept_inputs_are_not_written_over():
    net = Network()
    net.window(net.input(64, 100), 100)
    assert Planner(net.problem(keep_inputs=True)).smallest.arena == 2 * 64 * 100


def test_a_plan_that_may_cost_a_little_more_is_smaller_and_the_smallest_costs_most():
    planner = Planner(replace(problem := chain(6, row=64), refill=400))
    fastest = sum(min(option.cycles for option in task.options) for task in problem.tasks)
    near = planner.smallest_costing(1.03 * fastest)
    assert near.cycles <= 1.03 * fastest + 1 < planner.smallest.cycles
    assert planner.smallest.arena < near.arena <= planner.cheapest().arena


def test_a_limit_that_nothing_meets_gets_the_smallest_plan():
    planner = Planner(chain(3))
    assert planner.cheapest(1) is planner.smallest


def test_planning_work_grows_in_step_with_the_graph(monkeypatch):
    additions, add = [], SegmentBuilder.add

    def counted(*args, **keywords):
        additions.append(1)
        add(*args, **keywords)

    monkeypatch.setattr(SegmentBuilder, "add", counted)

    def work(length):
        additions.clear()
        assert Planner(chain(length)).cheapest()
        return len(additions)

    assert work(400) < 13 * work(40)


def with_options(*options):
    task = Task((RowAccess(0, 1),), 1, 1, options)
    return Problem((8, 8), (task,), frozenset({0}), frozenset({1}))


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_plans_that_are_as_fast_the_one_chosen_has_less_flash(order):
    options = (TaskOption(1, 1000, flash=900), TaskOption(1, 1000, flash=300))[::order]
    assert Planner(with_options(*options)).cheapest().flash == 300


def test_a_small_slow_option_is_taken_once_flash_has_a_price():
    problem = with_options(TaskOption(1, 1000, flash=900), TaskOption(1, 4000, flash=300))
    assert Planner(problem).smallest.cycles == 1000
    assert Planner(problem, flash_price=4).cheapest().flash == 900
    assert Planner(problem, flash_price=6).cheapest().flash == 300


def test_a_limit_gives_the_same_plan_whichever_limits_were_tried_before():
    for seed in range(20):
        used = Planner(problem := random_problem(seed))
        limits = range(used.smallest.arena, used.cheapest().arena, used.cheapest().arena // 8 + 1)
        for limit in reversed(limits):
            assert vars(used.cheapest(limit)) == vars(Planner(problem).cheapest(limit))


def test_the_checker_catches_a_read_of_a_part_that_is_not_yet_written():
    def problem(read):
        options = (TaskOption(1, 10),)
        tasks = (
            Task((RowAccess(0, 1),), 1, 1, options, output_part=range(4)),
            Task((RowAccess(1, 1, part=read),), 1, 1, options, output_part=range(4, 8)),
        )
        return Problem((8, 8), tasks, frozenset({0}), frozenset({1}))

    plan = Planner(sound := problem(range(4))).cheapest()
    check(sound, plan)
    with pytest.raises(UnsafePlanError):
        check(problem(range(2, 6)), plan)


def tampered_plans(plan):
    (segment,) = plan.segments
    buffer, rows = next(iter(plan.scattered.items()))
    yield replace(plan, arena=plan.arena - 4)
    yield replace(plan, scattered=plan.scattered | {buffer: (rows[1], *rows[1:])})
    yield replace(plan, scattered={}, rings=dict.fromkeys(plan.scattered, 2) | plan.rings)
    yield replace(plan, segments=((segment[0], replace(segment[1], start=0), *segment[2:]),))
    yield replace(plan, segments=(segment[:-1],))
    yield replace(plan, accumulators=(*plan.accumulators[:-1], rows[-1]))


def test_the_checker_catches_each_way_to_lose_a_byte():
    plan = Planner(problem := chain(4)).smallest
    check(problem, plan)
    for tampered in tampered_plans(plan):
        with pytest.raises(UnsafePlanError):
            check(problem, tampered)
