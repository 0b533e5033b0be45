"""Where a model's chip cycles go, by step and by function, beside the compiler's estimates.

python -m benchmarks.profile MODEL.tflite [--cpu CPU] [--optimize GOAL] [--max-arena BYTES]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from benchmarks.chips import MODELLED
from benchmarks.measure import Cause, Measurement, measure
from tinykiln.cpus import CORTEX_M4, cpu_named
from tinykiln.model.graph import read
from tinykiln.optimization import Goal

_CAUSES = get_args(Cause)
_CAUSE_TITLES = "".join(f"{cause:>12}" for cause in _CAUSES)


def _by_step(result: Measurement) -> Iterator[str]:
    """The causes are those within the kernel. `schedule` is all that is spent around its calls."""
    yield f"step{'chip':>12}{'estimate':>12}{'error':>7}{_CAUSE_TITLES}{'schedule':>10}  kernel"
    totals = result.cycles_by("step")
    places = result.cycles_by("step", "in_kernel")
    causes = result.cycles_by("step", "in_kernel", "cause")
    for number, step in enumerate(result.library.steps):
        assert step.variant is not None
        total = totals[number]
        line = f"{number:4}{total:12,}{step.cycles:12,}{step.cycles / total - 1:+7.0%}"
        line += "".join(f"{causes[number, True, cause]:12,}" for cause in _CAUSES)
        line += f"{places[number, False]:10,}  {step.summary}; {step.variant.method}"
        yield f"{line}; band {step.variant.band} of {step.variant.height}"


def _by_function(result: Measurement) -> Iterator[str]:
    yield f"{'chip':>16}{'share':>7}{_CAUSE_TITLES}  function"
    causes = result.cycles_by("function", "cause")
    all_cycles = result.chip_cycles
    for function, total in result.cycles_by("function").most_common():
        line = f"{total:16,}{total / all_cycles:7.1%}"
        line += "".join(f"{causes[function, cause]:12,}" for cause in _CAUSES)
        yield f"{line}  {function}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--cpu", type=cpu_named, choices=MODELLED, default=CORTEX_M4)
    parser.add_argument("--optimize", choices=get_args(Goal))
    parser.add_argument("--max-arena", type=int, metavar="BYTES")
    parser.add_argument("--functions", action="store_true", help="list functions, not steps")
    arguments = parser.parse_args()
    goal = {"max_arena": arguments.max_arena}
    if arguments.optimize:
        goal["optimize"] = arguments.optimize

    result = measure(read(arguments.model), arguments.cpu, **goal)
    print(*(_by_function(result) if arguments.functions else _by_step(result)), sep="\n")
    causes = ", ".join(f"{cause} {cycles:,}" for cause, cycles in result.cycles_by("cause").items())
    print(f"Modelled {MODELLED[arguments.cpu]}: {result.chip_cycles:,} cycles ({causes})")
    print(f"Estimate: {result.library.cycles:,} ({result.estimate_error:+.1%})")
    print(f"RAM {result.ram:,}, flash {result.flash:,}, wrong output bytes {result.wrong_bytes}")
    return int(result.wrong_bytes > 0)


if __name__ == "__main__":
    raise SystemExit(main())
