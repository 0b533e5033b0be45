"""The compiler's driver. Every pass from a graph to C is called here, in the order that it runs."""

import math
from dataclasses import replace

from tinykiln.cpus import Cpu, MemoryPrices
from tinykiln.engines.aot import pushed, receiving
from tinykiln.engines.aot.backends import Backend, backend_for
from tinykiln.engines.aot.goals import Chooser, MemoryChooser, PlanChoice, aimed_arena
from tinykiln.engines.aot.joins import join_in_place
from tinykiln.engines.aot.kernels.external import ExternalMemory
from tinykiln.engines.aot.lowering import kernels_of, net_of
from tinykiln.engines.aot.order import order_kernels
from tinykiln.engines.aot.plan import Plan, check
from tinykiln.engines.aot.problem import Lowered
from tinykiln.engines.aot.render import Scheduled, render_library
from tinykiln.engines.aot.schedule import calls_of, roll_loops
from tinykiln.engines.aot.symbols import Symbols
from tinykiln.engines.library import Library
from tinykiln.engines.names import check_name
from tinykiln.engines.row_input import RowInput
from tinykiln.engines.window import Window
from tinykiln.model.graph import Graph
from tinykiln.model.layers import Net, borrow, passes, prune
from tinykiln.optimization import Goal

#: The bytes in a line of a Cortex-M7's data cache.
_CACHE_LINE = 32


def lower(graph: Graph, backend: Backend, external: MemoryPrices | None = None) -> Lowered:
    """Runs the passes that do not depend on any limit."""
    # Each operator becomes one or more layers, of a few kinds.
    return _lower_net(net_of(graph), backend, external)


def _lower_net(net: Net, backend: Backend, external: MemoryPrices | None = None) -> Lowered:
    # Layers are rewritten into fewer and smaller ones. No rewrite changes an output byte.
    net = passes.drop_unused_layers(net)
    net = passes.transpose_sequences(net)
    net = passes.specialise_layers(net)
    net = passes.fuse_layers(net)
    net = passes.unflatten_dense_inputs(net)
    net = prune.prune_channels(net, backend.channel_multiple)
    net = borrow.borrow_excerpts(net)

    # The back end offers the variants of a kernel for each layer, with their costs.
    kernels = kernels_of(net, backend, external)

    # Kernels on vectors are put in a better order, and may write straight into a joined tensor.
    kernels = order_kernels(net, kernels)
    net, kernels = join_in_place(net, kernels)
    return Lowered(net, kernels)


def _behind_window(window: Window, network: Lowered, backend: Backend) -> Lowered:
    """The steps that make the window's rows go through the same passes, and come first."""
    return pushed.joined(window, _lower_net(pushed.net_of_window(window), backend), network)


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
        window: Window | None = None,
        row_input: RowInput | None = None,
        external: ExternalMemory | None = None,
    ) -> None:
        check_name(name)
        self._graph = graph
        self._name = name
        self._backend = backend_for(cpu)
        self._lowered = lower(graph, self._backend, external.prices if external else None)
        if window:
            self._lowered = _behind_window(window, self._lowered, self._backend)
        if row_input:
            self._lowered = receiving.with_receiver(row_input, self._lowered, cpu)

        # From here on the planner sees only sizes, row windows and costs.
        input_line = _CACHE_LINE if dma_inputs else 1
        aim = aimed_arena(graph) + pushed.lasting_bytes(self._lowered)
        if row_input:
            # The default plan is to keep the RAM that the input no longer takes, and not spend it.
            aim -= row_input.input.nbytes
        self._chooser = Chooser(self._lowered, cpu, keep_input, input_line, aim)
        self._memories = MemoryChooser(self._chooser, external.size if external else 0)
        self._libraries: dict[Plan, Library] = {}

    def plan(
        self,
        optimize: Goal = "balanced",
        max_arena: int | None = None,
        max_flash: int | None = None,
    ) -> Plan:
        """Chooses a variant for each kernel, the layers that stream, and every arena offset.

        `max_flash` bounds the plan's own estimate, which is a library's `planned_flash`. If no plan
        fits a limit, this gives the smallest, so that a gate can give figures. Weights go to
        external flash only to meet that limit, or for the goal `flash`.
        """
        return self._memories.choose(optimize, max_arena, max_flash).plan

    def library(
        self,
        optimize: Goal = "balanced",
        max_arena: int | None = None,
        max_flash: int | None = None,
    ) -> Library:
        """The C files of that plan. Each plan is rendered once, however often it is asked for."""
        choice = self._memories.choose(optimize, max_arena, max_flash)
        if choice.plan not in self._libraries:
            self._libraries[choice.plan] = _generate(
                self._graph, self._name, self._backend, self._chooser, choice
            )
        # Speed takes what the limits allow, so only the other goals have a cost of fitting them.
        wanted = choice.plan if optimize == "speed" else self.plan(optimize)
        slowdown = max(choice.plan.cycles / wanted.cycles - 1, 0.0)
        library = self._libraries[choice.plan]
        return replace(library, slowdown=slowdown)


def _generate(
    graph: Graph, name: str, backend: Backend, chooser: Chooser, choice: PlanChoice
) -> Library:
    lowered, problem, plan, _ = choice

    # A replay of the plan proves that it loses no byte.
    check(problem, plan)

    # The plan becomes calls of the chosen variants, and runs of like calls become loops.
    symbols = Symbols(name, backend)
    calls = calls_of(lowered, plan, symbols)
    cut = sum(segment[0].task < problem.cut for segment in plan.segments)
    schedule = roll_loops(calls[:cut]) + roll_loops(calls[cut:])

    # The templates make the C files.
    scheduled = Scheduled(graph, lowered, problem, plan, schedule, symbols)
    least_arena = min(chooser.smallest.arena, choice.arena)
    return render_library(name, backend, scheduled, least_arena)


def compile_graph(
    graph: Graph,
    cpu: Cpu,
    *,
    name: str = "model",
    optimize: Goal = "balanced",
    max_arena: int | None = None,
    keep_input: bool = False,
    dma_inputs: bool = False,
    window: Window | None = None,
    row_input: RowInput | None = None,
) -> Library:
    """Makes one library. To try several limits, keep a `Compiler`."""
    compiler = Compiler(
        graph,
        cpu,
        name=name,
        keep_input=keep_input,
        dma_inputs=dma_inputs,
        window=window,
        row_input=row_input,
    )
    return compiler.library(optimize, max_arena)


def compile_pushed(
    graph: Graph, cpu: Cpu, source: Window | RowInput, *, name: str = "model"
) -> Library:
    """Makes the part of a library that fills the first input, for another engine's network to read.

    It holds all the model's inputs. Its init, input and invoke are named `<name>_pushed_...`.
    """
    check_name(name)
    backend = backend_for(cpu)
    no_network = Lowered(Net.of([], graph.inputs.values(), []), kernels=())
    if isinstance(source, Window):
        lowered = _behind_window(source, no_network, backend)
    else:
        lowered = receiving.with_receiver(source, no_network, cpu)
    chooser = Chooser(lowered, cpu, True, 1, math.inf)
    return _generate(graph, name, backend, chooser, chooser.choose("balanced", None, None))
