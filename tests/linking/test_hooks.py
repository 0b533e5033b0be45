"""Validation hooks have no say in the verdict, and validation makes do with those that fit."""

import os
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import pytest

import tinykiln
from tests.support.builder import Builder
from tests.support.firmware import (
    board_from,
    firmware_of,
    small_cnn,
    stateful,
    validate_on,
    with_wrong_weight,
)
from tests.support.projects import behind_a_port, run
from tinykiln import BuildOptions, device
from tinykiln.api.job import BoardJob
from tinykiln.linking import link
from tinykiln.linking.elf import footprint, symbols
from tinykiln.linking.overruns import RUNNER_FLASH_BYTES, RUNNER_RAM_BYTES
from tinykiln.linking.recipe import Recipe

LAYERS = 24
OWN_MAIN = """#include "model.h"
static char arena[MODEL_ARENA_BYTES];
int main(void) { model_init(arena); for (;;) model_invoke(arena); }
"""
SERVING_MAIN = """#include <stdio.h>
#include <stdlib.h>
#include "model.h"
#include "tinykiln_runner.h"
static _Alignas(MODEL_ARENA_ALIGNMENT) char arena[MODEL_ARENA_BYTES];
uint8_t tinykiln_get_byte(void) { int byte = getchar(); if (byte == EOF) exit(0); return byte; }
void tinykiln_put_byte(uint8_t byte) { putchar(byte); fflush(stdout); }
int main(void) { for (;;) tinykiln_serve(arena); }
"""


@cache
def deep_dense(widening=0):
    """Layers that widen cannot be rolled into a loop, so each has constants of its own."""
    b = Builder(0)
    x = b.input((1, 16))
    for index in range(LAYERS):
        x = b.dense(x, 16 + widening * index, name=f"layer{index:02}")
    return b.build(x)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "deep.tflite").write_bytes(deep_dense())
    return tmp_path / "deep.tflite"


def uno_with(folder, budget, flash=5000, ram=500):
    """An Uno whose memories are only this much larger than a budget needs."""
    text = f"""extends = "atmega328p"
        flash = {{ sectors = [1], reserved = {32_768 - budget.flash.used - flash} }}
        ram.reserved = {2048 - budget.ram.used - ram}"""
    return board_from(folder, text)


def test_the_gate_counts_the_exported_library_and_little_more(tmp_path, model):
    budget = tinykiln.export(model, tmp_path / "net", board="atmega328p").budget
    (tmp_path / "net/main.c").write_text(OWN_MAIN)
    units = [path for path in (tmp_path / "net").iterdir() if path.suffix in (".c", ".S")]
    flags = ["-mmcu=atmega328p", "-Os", "-ffunction-sections", "-Wl,--gc-sections"]
    run("avr-gcc", *flags, *units, cwd=tmp_path)
    flash, variables = footprint(tmp_path / "a.out", placed=False)
    assert 0 < budget.flash.used - flash <= RUNNER_FLASH_BYTES
    assert 0 < budget.ram.used - budget.ram.parts["stack"] - variables <= RUNNER_RAM_BYTES / 2

    options = BuildOptions(max_flash=budget.flash.used - 1)
    with pytest.raises(tinykiln.OverBudgetError, match="runner in the place of your own main"):
        tinykiln.check(model, "atmega328p", options=options).require()


@pytest.mark.parametrize(
    ("spare", "checksums", "notice"),
    [
        ({}, range(LAYERS, LAYERS + 1), None),
        ({"ram": 44}, range(8, LAYERS), "RAM for only"),
        ({"ram": 0}, range(1), "outputs alone"),
        ({"flash": 0}, range(1), "outputs alone"),
    ],
)
def test_whatever_passes_the_gate_is_validated_with_the_hooks_that_fit(
    tmp_path, caplog, model, spare, checksums, notice
):
    (tmp_path / "roomy").mkdir()
    roomy = tinykiln.check(model, board_from(tmp_path / "roomy", 'extends = "atmega328p"'))
    board = uno_with(tmp_path, roomy, **spare)
    result = tinykiln.flash(model, board, emulate=True, samples=4)
    assert result.passed
    assert result.budget.ram.parts == roomy.ram.parts
    assert result.budget.flash.parts == roomy.flash.parts
    assert result.validation.layers in checksums
    assert result.validation.as_dict()["all_layers"] == (notice is None)
    assert notice in caplog.text if notice else not caplog.text

    caplog.clear()
    tinykiln.build(model, board, tmp_path / "out")
    assert (tmp_path / "out/model.bin").stat().st_size <= board.flash.usable
    assert notice is None or notice in caplog.text
    profile = tinykiln.profile(model, board, emulate=True)
    assert (len(profile.layers), profile.measured) == (LAYERS, notice != "outputs alone")
    assert all(layer.cycles for layer in profile.layers)


@pytest.mark.parametrize("layer", ["layer00", "layer11", "layer23"])
def test_a_small_table_of_checksums_still_finds_the_first_wrong_layer(tmp_path, layer):
    sound = firmware_of(deep_dense(widening=1), "host")
    firmware = link(sound.library, sound.board, checksums=10)
    firmware = with_wrong_weight(firmware, layer, tmp_path / "copy")
    with device.emulate(firmware) as line:
        validation = validate_on(line, firmware)
    assert (validation.layers, validation.mismatch.layer) == (10, layer)
    assert validation.mismatch.offsets


def test_a_wrong_output_fails_firmware_without_hooks(tmp_path):
    sound = firmware_of(stateful(), "host")
    firmware = link(sound.library, sound.board, checksums=0)
    assert "model_trace" not in dict(symbols(firmware.elf))
    step = max(firmware.library.steps, key=lambda step: step.flash_bytes)
    firmware = with_wrong_weight(firmware, step.name, tmp_path / "copy")
    with device.emulate(firmware) as line:
        validation = validate_on(line, firmware, count=8)
    assert validation.mismatch.layer.startswith("output")
    assert validation.wrong_bytes > 0


def test_validate_learns_from_the_users_firmware_that_it_has_no_hooks(tmp_path, caplog, model):
    options = BuildOptions(max_ram=tinykiln.check(model, "host").ram.used)
    tinykiln.export(model, tmp_path, board="host", with_runner=True, options=options)
    assert "outputs alone" in caplog.text
    (tmp_path / "main.c").write_text(SERVING_MAIN)
    run("gcc", "-Wall", "-Wextra", "-Werror", *tmp_path.glob("*.c"), "-o", "app", cwd=tmp_path)
    caplog.clear()
    with behind_a_port(tmp_path / "app") as port:
        result = tinykiln.validate(model, "host", port=port, options=options)
    assert (result.passed, result.validation.layers) == (True, 0)
    assert "outputs alone" in caplog.text


def test_the_gate_compiles_once_even_if_the_firmware_overflows(monkeypatch):
    sound = firmware_of(small_cnn(), "atmega328p")
    recipes, make = [], Recipe.make
    monkeypatch.setattr(Recipe, "make", lambda recipe: recipes.append(recipe) or make(recipe))
    firmware = link(replace(sound.library, arena_bytes=3000), sound.board, checksums=0)
    assert firmware.static_bytes > 3000
    assert sum("main.c" in recipe.sources for recipe in recipes) == 1


def test_the_program_that_is_built_for_the_host_runs(tmp_path, model):
    tinykiln.build(model, "host", tmp_path / "out")
    assert os.access(tmp_path / "out/model.elf", os.X_OK)
    with behind_a_port(tmp_path / "out/model.elf") as port:
        assert tinykiln.validate(model, "host", port=port).passed


def test_idle_hooks_on_a_real_board_fail_no_limit_on_cycles(monkeypatch, model):
    shipped = tinykiln.flash(model, "atmega328p", emulate=True, samples=1).validation.cycles
    programmed = []

    @contextmanager
    def open_board(_job, firmware, _model, _program):
        programmed.append(firmware.checksums)
        with device.emulate(firmware) as line:
            yield line

    monkeypatch.setattr(BoardJob, "open", open_board)
    for limit in (shipped, shipped - 1):
        options = BuildOptions(max_cycles=limit)
        result = tinykiln.flash(model, "atmega328p", port="tty", samples=1, options=options)
        assert (result.passed, result.budget.time.cycles) == (limit == shipped, shipped)
    assert programmed == [LAYERS, 0, LAYERS, 0]
