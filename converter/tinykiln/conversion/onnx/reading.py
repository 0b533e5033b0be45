"""Makes the float graph of an ONNX model, with the layout of inputs that moves the fewest bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onnx import ModelProto

from tinykiln.conversion.onnx.batch import FixedBatch
from tinykiln.conversion.onnx.builder import INDEX, REORDERS, GraphBuilder
from tinykiln.conversion.onnx.fusion import fused
from tinykiln.conversion.onnx.mapping import GraphMapper, reasons
from tinykiln.conversion.onnx.ports import InputPort, has_channels, seems_channels_first
from tinykiln.conversion.onnx.values import ComputedValue, Order, channels_last, reshaped
from tinykiln.conversion.quantize import cleanups
from tinykiln.conversion.quantize.refusals import refusal
from tinykiln.conversion.samples import Layout, Record
from tinykiln.errors import InputError
from tinykiln.model.graph import FLOAT, Graph, Tensor
from tinykiln.model.operators.traits import Scaling

#: Each try of another layout maps the whole model again, so only this many inputs get one.
_MOST_INPUTS_TRIED = 8


@dataclass(frozen=True)
class OutputPort:
    name: str
    #: Its shape in the model, for a batch of 1.
    shape: tuple[int, ...]
    layout: Layout
    #: If the model gives it as quantized integers, their scaling.
    integers: Scaling | None


@dataclass(frozen=True)
class OnnxReading:
    graph: Graph
    #: The ONNX operator of each layer, by name.
    kinds: Mapping[str, str]
    layouts: Mapping[str, Layout]
    outputs: Sequence[OutputPort]
    batch: FixedBatch

    @property
    def moved_values(self) -> int:
        """How many values each invoke copies only to put them in another order."""
        return sum(node.outputs[0].size for node in self.graph.nodes if REORDERS in node.options)


def read(model: ModelProto, name: str, ports: Sequence[InputPort]) -> OnnxReading:
    """The shapes of the `ports` must be fixed."""
    layouts = {port.name: _layout(port, seems_channels_first(model.graph, port)) for port in ports}
    best = _read(model, name, ports, layouts)
    candidates = [port for port in ports if len(port.sample) > 1 and port.order is None]
    for port in candidates[:_MOST_INPUTS_TRIED]:
        if not (best.moved_values and has_channels(model.graph)):
            break
        other = _layout(port, best.layouts[port.name] == _layout(port, False))
        tried = _read(model, name, ports, {**best.layouts, port.name: other})
        if tried.moved_values < best.moved_values:
            best = tried
    return best


def _layout(port: InputPort, is_channels_first: bool) -> Layout:
    own = port.sample or (1,)
    if port.order is not None:
        return Layout(own, port.order)
    axes = range(len(own))
    return Layout(own, (*axes[1:], 0) if is_channels_first else tuple(axes))


def _with_batch(layout: Layout) -> Order:
    return (0, *(axis + 1 for axis in layout.order))


def _read(
    model: ModelProto, name: str, ports: Sequence[InputPort], layouts: Mapping[str, Layout]
) -> OnnxReading:
    builder = GraphBuilder()
    inputs = {}
    values = {}
    for port in ports:
        builder.layer = port.name
        layout = layouts[port.name]
        # Wide integers may be indices. Narrow ones are pixels or readings, and so are quantized.
        dtype = INDEX if port.dtype.kind in "iu" and port.dtype.itemsize >= 4 else FLOAT
        inputs[port.name] = builder.new_tensor((1, *layout.shape), dtype)
        view = builder.view(inputs[port.name], _with_batch(layout))
        values[port.name] = reshaped(view, port.with_batch(1))
    batch = FixedBatch(model, ports)
    mapper = GraphMapper(model, name, builder, batch)
    results = mapper.run(values)

    like_inputs = {port.with_batch(1): layouts[port.name] for port in reversed(ports)}
    outputs: dict[str, Tensor] = {}
    output_ports = []
    # An output that is a constant, such as the number of a version, tells the device nothing.
    for port_name, value in results.items():
        if isinstance(value, ComputedValue):
            maker = builder.maker(value.tensor)
            builder.layer = maker.name if maker else port_name
            # State comes back in as it went out, and an autoencoder's result is like its input.
            layout = like_inputs.get(value.shape) or _output_layout(value)
            tensor = builder.laid_out(reshaped(value, (1, *layout.own)), _with_batch(layout))
            is_taken = tensor in inputs.values() or tensor in outputs.values()
            outputs[port_name] = builder.copy(tensor, tensor.shape) if is_taken else tensor
            output_ports.append(OutputPort(port_name, value.shape, layout, value.integers))
    if not (inputs and outputs):
        raise InputError(f"{name} computes nothing: its outputs are constants")

    graph = cleanups.without_unused_nodes(Graph(tuple(builder.nodes), inputs, outputs, b""))
    if refused := reasons(graph.nodes):
        raise refusal(name, refused)
    every = {**{port.name: port.layout for port in output_ports}, **layouts}
    moved = {port: each for port, each in every.items() if list(each.order) != sorted(each.order)}
    graph = replace(fused(graph), metadata={Record.KEY: Record(layouts=moved).encode()})
    return OnnxReading(graph, mapper.kinds, layouts, output_ports, batch)


def _output_layout(value: ComputedValue) -> Layout:
    """The one in which the device holds the value anyway, if there is one."""
    own = list(value.shape)
    # The batch comes first, or else second, after the time or the layers of a recurrent network.
    if len(own) > 1 and 1 in own[: 1 if len(own) == 2 else 2]:
        own.remove(1)
    value = reshaped(value, (1, *(own or [1])))
    order = value.stored_order()
    if order[0] != 0 or not value.lies_in(order):
        rank = len(value.shape)
        order = channels_last(rank) if rank == 4 else tuple(range(rank))
    return Layout(value.shape[1:], tuple(axis - 1 for axis in order[1:]))
