"""The compiler's driver. Every pass from a graph to C is called here, in the order that it runs."""

from dataclasses import replace

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends import Backend, backend_for
from tinykiln.engines.aot.goals import Chooser, PlanChoice, aimed_arena
from tinykiln.engines.aot.joins import join_in_place
from tinykiln.engines.aot.lowering import kernels_of, net_of
from tinykiln.engines.aot.order import order_kernels
from tinykiln.engines.aot.plan import Plan, check
from tinykiln.engines.aot.problem import Lowered
from tinykiln.engines.aot.render import Scheduled, render_library
from tinykiln.engines.aot.schedule import calls_of, roll_loops
from tinykiln.engines.aot.symbols import Symbols
from tinykiln.engines.library import Library
from tinykiln.engines.names import check_name
from tinykiln.model.graph import Graph
from tinykiln.model.layers import borrow, passes, prune
from tinykiln.optimization import Goal

#: The bytes in a line of a Cortex-M7's data cache.
_CACHE_LINE = 32


def lower(graph: Graph, backend: Backend) -> Lowered:
    """Runs the passes that do not depend on any limit."""
    # Each operator becomes one or more layers, of a few kinds.
    net = net_of(graph)

    # Layers are rewritten into fewer and smaller ones. No rewrite changes an output byte.
    net = passes.drop_unused_layers(net)
    net = passes.transpose_sequences(net)
    net = passes.specialise_layers(net)
    net = passes.fuse_layers(net)
    net = passes.unflatten_dense_inputs(net)
    net = prune.prune_channels(net, backend.channel_multiple)
    net = borrow.borrow_excerpts(net)

    # The back end offers the variants of a kernel for each layer, with their costs.
    kernels = kernels_of(net, backend)

    # Kernels on vectors are put in a better order, and may write straight into a joined tensor.
    kernels = order_kernels(net, kernels)
    net, kernels = join_in_place(net, kernels)
    return Lowered(net, kernels)


class Compiler:
    """Lowers a model once, and then makes its library for any goal and limit."""

    def __init__(
        self,
        graph: Graph,
        cpu: Cpu,
        *,
        name: str = "model",
        keep_input: bool = False,
        dma_inputs: bool = False,
    ) -> None:
        check_name(name)
        self._graph = graph
        self._name = name
        self._backend = backend_for(cpu)
        self._lowered = lower(graph, self._backend)

        # From here on the planner sees only sizes, row windows and costs.
        input_line = _CACHE_LINE if dma_inputs else 1
        self._chooser = Chooser(self._lowered, cpu, keep_input, input_line, aimed_arena(graph))
        self._libraries: dict[Plan, Library] = {}

    def plan(
        self,
        optimize: Goal = "balanced",
        max_arena: int | None = None,
        max_flash: int | None = None,
    ) -> Plan:
        """Chooses a variant for each kernel, the layers that stream, and every arena offset.

        `max_flash` bounds the plan's own estimate, which is a library's `planned_flash`. If no plan
        fits a limit, this gives the smallest, so that a gate can give figures.
        """
        return self._chooser.choose(optimize, max_arena, max_flash).plan

    def library(
        self,
        optimize: Goal = "balanced",
        max_arena: int | None = None,
        max_flash: int | None = None,
    ) -> Library:
        """The C files of that plan. Each plan is rendered once, however often it is asked for."""
        choice = self._chooser.choose(optimize, max_arena, max_flash)
        if choice.plan not in self._libraries:
            self._libraries[choice.plan] = self._generate(choice)
        # Speed takes what the limits allow, so only the other goals have a cost of fitting them.
        wanted = choice.plan if optimize == "speed" else self.plan(optimize)
        slowdown = max(choice.plan.cycles / wanted.cycles - 1, 0.0)
        library = self._libraries[choice.plan]
        return replace(library, slowdown=slowdown, least_planned_flash=self._chooser.least_flash)

    def _generate(self, choice: PlanChoice) -> Library:
        lowered, problem, plan, _ = choice

        # A replay of the plan proves that it loses no byte.
        check(problem, plan)

        # The plan becomes calls of the chosen variants, and runs of like calls become loops.
        symbols = Symbols(self._name, self._backend)
        calls = calls_of(lowered, plan, symbols)
        schedule = roll_loops(calls)

        # The templates make the C files.
        scheduled = Scheduled(self._graph, lowered, problem, plan, schedule, symbols)
        least_arena = min(self._chooser.smallest.arena, choice.arena)
        return render_library(self._name, self._backend, scheduled, least_arena)


def compile_graph(
    graph: Graph,
    cpu: Cpu,
    *,
    name: str = "model",
    optimize: Goal = "balanced",
    max_arena: int | None = None,
    keep_input: bool = False,
    dma_inputs: bool = False,
) -> Library:
    """Makes one library. To try several limits, keep a `Compiler`."""
    compiler = Compiler(graph, cpu, name=name, keep_input=keep_input, dma_inputs=dma_inputs)
    return compiler.library(optimize, max_arena)
