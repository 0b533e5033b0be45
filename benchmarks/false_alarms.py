"""How often the accuracy check fails a sound model, and how often it passes a wrecked one.

    python -m benchmarks.false_alarms --seed 1 --seed 2
    python -m benchmarks.false_alarms FOLDER

Every model in FOLDER is taken to be sound. Its samples lie beside it under the same name, as an
`.npz` or `.npy` file. Each model that has labels or targets is converted again without them.

Without FOLDER, it trains 44 small models for each seed, and builds 38 more that int8 wrecks or
whose samples leave out classes. The rules were tuned on seeds 0 to 5, and the test for untrained
weights on seed 7 too. On seeds 6 and 7, 4 of 264 conversions of good models failed, and none of 76
wrecked ones passed. Two of the four had only 20 samples, which lacked a rare class. The other two
were one peak detector, none of whose peaks int8 puts over 0.5.
"""

import argparse
import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np

from benchmarks.sound_models import recipes
from benchmarks.wrecked_models import wrecks
from tinykiln import ConvertOptions, load_model
from tinykiln.conversion import runner
from tinykiln.conversion.accuracy import AccuracyLimits, AccuracyReport
from tinykiln.conversion.keras import original

_FEW = 20


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    model: Any
    data: Any
    should_pass: bool = True


def generated_cases(seed: int, scratch: Path) -> Iterator[Case]:
    for recipe in recipes(seed):
        inputs, targets = recipe.data
        path = scratch / f"{recipe.name}.keras"
        model = recipe.train()
        model.save(path)
        yield Case("sound, with labels", recipe.name, path, recipe.data)
        yield Case("sound, without labels", recipe.name, path, inputs)
        few = np.random.default_rng(seed).permutation(len(inputs))[:_FEW]
        yield Case(f"sound, on {_FEW} samples", recipe.name, path, (inputs[few], targets[few]))
        yield Case("untrained", recipe.name, keras.models.clone_model(model), recipe.data)
    for wreck in wrecks(seed):
        data = wreck.inputs if wreck.targets is None else (wreck.inputs, wreck.targets)
        yield Case("wrecked", wreck.name, wreck.model, data, should_pass=False)


def folder_cases(folder: Path) -> Iterator[Case]:
    for path in sorted(folder.iterdir()):
        if path.suffix in (".npy", ".npz"):
            continue
        if path.with_suffix(".npz").exists():
            yield Case("sound, with labels", path.stem, path, path.with_suffix(".npz"))
            with np.load(path.with_suffix(".npz")) as arrays:
                inputs = arrays[arrays.files[0]]
        else:
            inputs = np.load(path.with_suffix(".npy"))
        yield Case("sound, without labels", path.stem, path, inputs)


def measured(case: Case) -> AccuracyReport:
    """Converts in this process, which saves starting TensorFlow for each model."""
    with mock.patch.object(runner, "run", lambda job, _: original.convert(job)):
        report = load_model(case.model, case.data, ConvertOptions(accept=("all",))).report
    assert report
    return report


def run(cases: Iterator[Case], totals: Counter[str], wrong: Counter[str]) -> None:
    for case in cases:
        report = measured(case)
        faults = AccuracyLimits().faults(report)
        is_right = case.should_pass != bool(faults)
        totals[case.group] += 1
        wrong[case.group] += not is_right
        values = max(each.worst_value.share if each.worst_value else 0 for each in report.outputs)
        print(
            f"{'ok' if is_right else 'WRONG':5} {case.group:21} {case.name:24} "
            f"agreement {report.agreement:6.1%}  values {values:7.1%}  "
            + " ".join(str(fault.rule) for fault in faults),
            flush=True,
        )
        if not is_right:
            for fault in faults:
                print(f"      {fault.cause}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="convert these, and train nothing")
    parser.add_argument("--seed", type=int, action="append", help="may be given several times")
    arguments = parser.parse_args()
    logging.getLogger("tinykiln").setLevel(logging.ERROR)
    totals: Counter[str] = Counter()
    wrong: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.folder:
            run(folder_cases(arguments.folder), totals, wrong)
        else:
            for seed in arguments.seed or [0]:
                run(generated_cases(seed, Path(scratch)), totals, wrong)
    for group, total in totals.items():
        print(f"{group}: {wrong[group]} wrong verdicts in {total}")


if __name__ == "__main__":
    main()
