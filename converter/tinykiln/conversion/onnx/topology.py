"""Questions about how the nodes of an ONNX graph are connected."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """The branches of an If, or the body of a Loop."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def names_read(node: NodeProto) -> Iterator[str]:
    """The node's inputs, and whatever its subgraphs read, which may lie outside them."""
    for inner in all_nodes([node]):
        yield from filter(None, inner.input)
        for graph in subgraphs(inner):
            yield from (output.name for output in graph.output)


def needed_nodes(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that these outputs depend on, each after those that it reads from."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    entered = set()
    found = []
    # An entry says whether the node's own inputs have been dealt with.
    pending = [(makers[name], False) for name in reversed(list(outputs)) if name in makers]
    while pending:
        number, is_ready = pending.pop()
        if is_ready:
            found.append(number)
        elif number not in entered:
            entered.add(number)
            pending.append((number, True))
            sources = {makers[name] for name in names_read(nodes[number]) if name in makers}
            pending += [(source, False) for source in sorted(sources, reverse=True)]
    # The file's own order is kept if it is a valid one, as the standard says that it must be.
    is_sorted = all(makers.get(name, -1) < at for at in found for name in names_read(nodes[at]))
    return [nodes[number] for number in (sorted(found) if is_sorted else found)]


def downstream(
    nodes: Sequence[NodeProto], name: str, passes: Callable[[NodeProto], bool]
) -> set[str]:
    """`name`, and the values that come from it through nothing but nodes that `passes` allows."""
    reached = {name}
    for node in nodes:
        if passes(node) and not reached.isdisjoint(node.input):
            reached.update(node.output)
    return reached
