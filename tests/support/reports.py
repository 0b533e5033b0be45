"""Reports with chosen figures, which need no compiler."""

from tinykiln.conversion.accuracy import AccuracyReport, Classification, LayerError, Output
from tinykiln.engines import ArenaBlock
from tinykiln.linking import Budget, LayerCost, Time, Usage
from tinykiln.reports import BoardResult, Build

BUILD = Build("m0de1", "p1an", "gcc 12", "0.1.0")


def result(layers=(("conv", 100, 40, 900), ("dense", 300, 10, 100)), board="chip", flash=1000):
    """Each layer is a name, with its flash, RAM and cycles."""
    costs = tuple(LayerCost(*layer) for layer in layers)
    arena = max(layer.ram_bytes for layer in costs)
    budget = Budget(
        board,
        Usage(flash, {"constants": sum(layer.flash_bytes for layer in costs), "code": 200}),
        Usage(500, {"arena": arena, "stack": 50, "variables": 10}),
        costs,
        linked=True,
        least_ram=arena + 60,
        slowdown=0.0,
        time=Time(sum(layer.cycles for layer in costs), clock_hz=16_000_000),
    )
    blocks = tuple(
        ArenaBlock("tensor", step, range(layer.ram_bytes), range(step, step + 1))
        for step, layer in enumerate(costs)
    )
    return BoardResult(budget, BUILD, blocks)


def accuracy(layers, classes):
    """Of a model that takes one sample of each class for the first class."""
    matrix = tuple((1, *[0] * (len(classes) - 1)) for _ in classes)
    rates = (0.0,) * len(classes)
    scores = Classification(tuple(classes), 0.5, 0.5, matrix, matrix, rates, rates, 0, 0)
    errors = tuple(LayerError(name, 0.02, 0.01, 0.02, 0.01) for name in layers)
    return AccuracyReport(9, 9, True, (Output("y", 1.0, 1.0, 0.0, 0.0),), scores, errors, {})
