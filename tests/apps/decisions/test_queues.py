import subprocess
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from tests.support.runners import SANITIZERS, WARNINGS
from tinykiln import InputError
from tinykiln.apps.decisions import Queues

INVALID = [([], 1), ([3, 0], 3), ([3, 5], 4), ([3, 5], 9), ([2], 0)]


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    program = tmp_path_factory.mktemp("queues") / "driver"
    headers = f"-I{files('tinykiln.templates') / 'decisions'}"
    source = Path(__file__).with_name("queues_driver.c")
    subprocess.run(["gcc", *WARNINGS, *SANITIZERS, headers, source, "-o", program], check=True)

    def run(cases):
        numbers = (n for L, M, s in cases for n in (len(L), M, *L, len(s), *s))
        text = " ".join(map(str, numbers))
        lines = subprocess.check_output([program], input=text, text=True).splitlines()
        return [[int(word) for word in line.split()] for line in lines]

    return run


def reports(lengths, window, statuses):
    queues = Queues(lengths, window)
    return [-1 if (report := queues.push(each)) is None else report for each in statuses]


def test_c_reports_what_the_reference_does_for_any_number_of_classes(in_c):
    random, cases = np.random.default_rng(0), []
    for _ in range(400):
        lengths = random.integers(1, 9, random.choice([1, 2, 4, 7, 300])).tolist()
        window = int(random.integers(max(lengths), min(sum(lengths), 40) + 1))
        chances = random.dirichlet(np.full(len(lengths), 2 / len(lengths)))
        cases.append((lengths, window, random.choice(len(lengths), 200, p=chances).tolist()))
    assert in_c(cases) == [[0, *reports(*case)] for case in cases]


def test_one_miss_restarts_the_count_when_the_window_is_the_length():
    statuses = [0] * 14 + [3] + [0] * 15
    assert reports([15] * 4, 15, statuses).index(0) == 29
    assert reports([15] * 4, 16, statuses).index(0) == 15


def test_a_report_empties_every_queue():
    assert reports([2, 2], 4, [0, 1, 0, 1, 1]) == [-1, -1, 0, -1, 1]


@pytest.mark.parametrize(("lengths", "window"), INVALID)
def test_invalid_settings_are_refused_by_both(in_c, lengths, window):
    with pytest.raises(InputError):
        Queues(lengths, window)
    assert in_c([(lengths, window, [0] * 9)]) == [[1] + [-1] * 9]


def test_c_ignores_a_status_that_has_no_queue(in_c):
    assert in_c([([2, 2], 2, [0, 2, 65535, 0])]) == [[0, -1, -1, -1, 0]]
