import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.reports import BUILD, result
from tinykiln import GateError, InputError
from tinykiln.reports import Report, compare, read_baseline, render_report

#: As a release wrote it. Users keep such files, so it must stay readable and must not be updated.
VERSION_1 = Path(__file__).with_name("format_1.json")


def since(tmp_path, old, new, flash=None, ram=None):
    path = tmp_path / "old.json"
    path.write_text(render_report(Report("m", (old,)), "json"))
    change = compare(read_baseline(path)["chip"], new.budget, new.build, flash, ram)
    return replace(new, change=change)


def keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {prefix} | {key for name, inner in items for key in keys(inner, f"{prefix}.{name}")}


def test_format_1_is_still_read():
    board = read_baseline(VERSION_1)["atmega328p"]
    assert [layer.name for layer in board.layers[:3]] == ["first", "middle", "last"]
    assert board.flash.used == json.loads(VERSION_1.read_text())["flash"]["used"]


def test_a_baseline_that_counted_validation_hooks_is_said_to_have():
    now = replace(BUILD, counts_hooks=False)
    change = compare(read_baseline(VERSION_1)["atmega328p"], result().budget, now, None, None)
    assert "validation hooks" in change.causes["counts_hooks"]


def test_no_key_of_format_1_is_gone():
    now = json.loads(render_report(Report("m", (result(),)), "json"))
    assert now["format_version"] == 1
    assert keys(json.loads(VERSION_1.read_text())) <= keys(now)


def test_growth_is_given_by_layer_with_the_largest_first(tmp_path):
    old = result([("same", 1, 1, 1), ("twin", 5, 1, 1), ("twin", 6, 1, 1), ("gone", 30, 2, 3)])
    new = result([("new", 9, 1, 2), ("same", 1, 1, 1), ("twin", 5, 1, 1), ("twin", 106, 1, 1)])
    change = since(tmp_path, old, new).change
    assert [(each.name, each.status, each.flash_bytes) for each in change.layers] == [
        ("twin", "changed", 100),
        ("gone", "removed", -30),
        ("new", "added", 9),
    ]
    assert [total.amount for total in change.totals.values()] == [79, -1, -1]


def test_growth_fails_to_the_byte_and_names_the_layer(tmp_path):
    old, new = result([("conv", 100, 40, 1)]), result([("conv", 110, 30, 1)])
    assert since(tmp_path, old, new, flash=10, ram=0).passed
    report = Report("m", (since(tmp_path, old, new, flash=9, ram=0),))
    assert (report.as_dict()["fits"], report.as_dict()["passed"]) == (True, False)
    with pytest.raises(GateError, match=r"flash by 10 bytes, where 9 are allowed\n.*conv"):
        report.require()


@pytest.mark.parametrize("cause", ["model", "plan", "compiler", "tinykiln"])
def test_it_says_what_changed_and_nothing_else(tmp_path, cause):
    new = replace(result(), build=replace(BUILD, **{cause: "other"}))
    assert list(since(tmp_path, result(), new).change.causes) == [cause]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_that_windows_redirected_reads_the_same(tmp_path, encoding):
    path = tmp_path / "old.json"
    path.write_text(VERSION_1.read_text(), encoding=encoding, newline="\r\n")
    assert read_baseline(path) == read_baseline(VERSION_1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("Memory on stm32f7", "line 1"),
        ('{"fits": true}', "no format_version"),
        ('{"format_version": 2}', "version 2"),
        ('{"format_version": 1, "error": {}}', "stopped before"),
        ('{"format_version": 1, "boards": [{}]}', "target"),
        pytest.param("[" * 100_000, "recursion", id="nested"),
    ],
)
def test_what_is_no_baseline_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "old.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_baseline(tmp_path / "old.json")
