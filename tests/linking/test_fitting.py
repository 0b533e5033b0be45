from dataclasses import replace

import pytest

from tests.support.builder import Builder
from tests.support.firmware import firmware_of, heavy_dense, small_cnn, wide_cnn
from tinykiln.engines import Compiler, compile_graph
from tinykiln.linking import Limits, OverBudgetError, fit_board, fit_library
from tinykiln.linking.elf import symbols
from tinykiln.model.graph import parse
from tinykiln.targets import load_board


def fitted(model, board, goal="balanced", **limits):
    board, graph = load_board(board), parse(model)
    return fit_board(
        Compiler(graph, board.cpu).library,
        board,
        replace(Limits(board.flash.usable, board.ram.usable), **limits),
        goal,
    )


@pytest.mark.parametrize("board", ["stm32f7", "atmega328p"])
def test_the_figures_are_those_of_the_image_to_the_byte(board):
    result = fitted(small_cnn(), board, "flash")
    budget, firmware = result.budget, result.firmware
    assert budget.flash.used == (firmware.folder / "firmware.bin").stat().st_size
    addresses = {name: span.start for name, span in symbols(firmware.elf)}
    free = addresses["__stack_top"] - addresses["__stack_limit"]
    assert budget.ram.used == budget.ram.limit - free + firmware.stack_bytes

    assert fitted(
        small_cnn(), board, "flash", flash=budget.flash.used, ram=budget.ram.used
    ).budget.fits
    assert not fitted(small_cnn(), board, "flash", flash=budget.flash.used - 1).budget.fits


def test_the_stm32f7s_arena_starts_in_dtcm():
    assert dict(symbols(firmware_of(small_cnn(), "stm32f7").elf))["arena"].start == 0x2000_0000


def test_a_limit_that_only_linking_shows_to_be_broken_gets_a_slower_plan():
    fast = fitted(wide_cnn(), "stm32f7").budget
    tight = fitted(wide_cnn(), "stm32f7", ram=fast.ram.used - 1).budget
    assert tight.fits
    assert tight.slowdown > 0


def test_when_nothing_fits_the_error_gives_the_least_ram_that_does():
    result = fitted(wide_cnn(), "stm32f7", ram=100)
    least = result.budget.least_ram
    with pytest.raises(OverBudgetError, match=f"(?s)wide.*least RAM .* {least:,} bytes"):
        result.require()
    assert fitted(wide_cnn(), "stm32f7", ram=least).budget.fits
    assert not fitted(wide_cnn(), "stm32f7", ram=least - 1).budget.fits


@pytest.mark.parametrize(("units", "linked"), [(122, True), (300, False), (600, False)])
def test_firmware_too_large_for_the_chip_still_gets_figures(units, linked):
    result = fitted(heavy_dense(256, units), "atmega328p")
    assert result.budget.flash.used > max(256 * units, result.budget.flash.limit)
    assert result.budget.linked or not linked
    with pytest.raises(OverBudgetError, match=r"flash is(.*\n){2}.*heavy"):
        result.require()


def test_an_input_that_alone_exceeds_the_ram_is_named_as_the_cause():
    b = Builder(0)
    model = b.build(b.mean(b.conv(b.input((1, 416, 416, 3)), 4, stride=2, name="innocent")))
    with pytest.raises(OverBudgetError, match="the input alone exceeds the RAM") as refusal:
        fitted(model, "stm32f7").require()
    assert "(1x416x416x3) takes 519,168 bytes" in str(refusal.value)
    assert "innocent" not in str(refusal.value)


def test_so_is_an_output():
    b = Builder(0)
    model = b.build(b.conv(b.input((1, 16, 16, 1)), 64, size=1))
    with pytest.raises(OverBudgetError, match=r"output alone exceeds the RAM\n.*16,384 bytes"):
        fitted(model, "atmega328p").require()


@pytest.mark.parametrize(("deeper_by", "arena"), [(10, 980), (20, 1000), (30, 1000)])
def test_optimizing_for_ram_never_takes_more_than_the_default(deeper_by, arena):
    library = compile_graph(parse(small_cnn()), load_board("host").cpu)
    plans = {
        "balanced": replace(library, arena_bytes=1000, stack_bytes=100),
        "ram": replace(library, arena_bytes=980, stack_bytes=100 + deeper_by, files={}),
    }
    result = fit_library(lambda goal, *_: plans[goal], "generic", Limits(None, None), "ram")
    assert result.library.arena_bytes == arena
    assert result.budget.ram.used <= 1100


def two_convolutions():
    b = Builder(seed=4)
    b.conv(b.conv(b.input((1, 16, 16, 16)), 16, activation="RELU"), 16, activation="RELU")
    return b.build()


def test_speed_spends_the_flash_and_ram_that_the_limits_allow_and_no_more():
    model = two_convolutions()
    usual = fitted(model, "nucleo_f446re").budget
    free = fitted(model, "nucleo_f446re", "speed").budget
    assert free.time.cycles < 0.7 * usual.time.cycles
    assert free.flash.used > usual.flash.used + 8000
    tight = fitted(model, "nucleo_f446re", "speed", flash=free.flash.used - 8000, ram=20_000).budget
    assert tight.fits
    assert free.time.cycles < tight.time.cycles <= usual.time.cycles


def test_the_default_takes_smaller_code_to_fit_and_says_what_that_costs():
    model = small_cnn()
    usual = fitted(model, "stm32f7").budget
    least = fitted(model, "stm32f7", "flash").budget
    assert least.flash.used < usual.flash.used
    tight = fitted(model, "stm32f7", flash=least.flash.used).budget
    assert tight.fits
    assert tight.slowdown > 0


def test_the_least_ram_takes_at_most_a_quarter_longer_than_the_default():
    usual = fitted(two_convolutions(), "nucleo_f446re").budget
    lean = fitted(two_convolutions(), "nucleo_f446re", "ram").budget
    assert lean.ram.used < usual.ram.used
    assert lean.time.cycles <= 1.25 * usual.time.cycles


@pytest.mark.parametrize("goal", ["balanced", "speed", "ram"])
def test_no_goal_is_refused_the_ram_that_another_goals_plan_takes(goal):
    plainest = fitted(two_convolutions(), "stm32f7", "flash").budget
    assert fitted(two_convolutions(), "stm32f7", goal, ram=plainest.ram.used).budget.fits
