"""The gate on boards whose memory is small, split or partly protected."""

from dataclasses import replace

import pytest

import tinykiln
from tests.support.builder import Builder
from tests.support.firmware import board_from, firmware_of, heavy_dense, small_cnn
from tinykiln import device
from tinykiln.errors import GateError, InputError
from tinykiln.linking import OverBudgetError, link
from tinykiln.linking.elf import symbols
from tinykiln.targets import load_board

KIB = 1024


@pytest.fixture
def saved(tmp_path):
    def save(model):
        (tmp_path / "m.tflite").write_bytes(model)
        return tmp_path / "m.tflite"

    return save


@pytest.fixture
def never_programmed(monkeypatch):
    monkeypatch.setattr(device, "program", lambda *_: pytest.fail("it went on to program"))


def large_input(size):
    b = Builder(0)
    return b.build(b.mean(b.input((1, size // KIB, 256, 4))))


def test_a_model_too_large_for_an_uno_is_refused_before_flashing(saved, never_programmed):
    b = Builder(0)
    model = b.build(b.conv(b.input((1, 28, 28, 1)), 8, size=3, name="wide"))
    with pytest.raises(OverBudgetError, match=r"(?s)RAM is .*\d,\d{3} bytes of 2,048.*wide"):
        tinykiln.flash(saved(model), "atmega328p", port="loop://")


def test_variables_that_fit_an_uno_are_refused_if_the_stack_does_not(saved, never_programmed):
    parts = tinykiln.check(saved(heavy_dense(1000, 2)), "atmega328p").ram.parts
    inputs = 1000 + 2000 - parts["arena"] - parts["variables"]
    with pytest.raises(OverBudgetError) as refusal:
        tinykiln.flash(saved(heavy_dense(inputs, 2)), "atmega328p", port="loop://")
    ram = refusal.value.budget.ram
    assert ram.used - ram.parts["stack"] < 2048 < ram.used


@pytest.mark.parametrize(("size", "holder"), [(100 * KIB, "DTCM"), (400 * KIB, "AXI SRAM")])
def test_the_arena_goes_to_the_fastest_bank_that_holds_it(saved, size, holder):
    budget = tinykiln.check(saved(large_input(size)), "nucleo_h743zi")
    assert budget.fits
    assert [name for name, bank in budget.banks.items() if "arena" in bank.parts] == [holder]
    assert "stack" in budget.banks["DTCM"].parts
    assert sum(bank.used for bank in budget.banks.values()) == budget.ram.used < size + 8 * KIB


def test_an_arena_that_only_several_banks_together_could_hold_is_refused(saved):
    budget = tinykiln.check(saved(large_input(600 * KIB)), "nucleo_h743zi")
    assert budget.ram.used < load_board("nucleo_h743zi").ram.usable
    assert budget.ram.excess == budget.banks["AXI SRAM"].excess > 0
    with pytest.raises(OverBudgetError, match="within one bank"):
        budget.require()


def test_an_arena_leaves_the_first_bank_rather_than_crowd_out_the_stack():
    small = firmware_of(small_cnn(), "nucleo_h743zi")
    firmware = link(replace(small.library, arena_bytes=128 * KIB - 64), small.board)
    assert dict(symbols(firmware.elf))["arena"].start == 0x2400_0000


def test_a_write_that_shares_a_sector_with_protected_data_is_refused(tmp_path, saved):
    # The image ends well before the data, but within the same 64 KiB sector.
    text = """extends = "nucleo_f446re"
        flash.protected = [{ name = "calibration", origin = 0x0801_F000, size = "4 KiB" }]"""
    board, model = board_from(tmp_path, text), heavy_dense(256, 280)
    with pytest.raises(OverBudgetError, match=r"erase the calibration .*sector 0x08010000") as over:
        tinykiln.flash(saved(model), board, port="loop://")
    assert over.value.budget.flash.limit == 64 * KIB < over.value.budget.flash.used < 0x1F000

    with pytest.raises(GateError, match="would erase the calibration"):
        firmware = replace(firmware_of(model, "nucleo_f446re"), board=board)
        device.program(firmware, device.Unit("loop://"), "heavy")


@pytest.mark.parametrize(
    "core", ["cortex-m0plus", "cortex-m4", "cortex-m7", "rv32imac", "avr", "generic"]
)
def test_core_flash_and_ram_are_enough_to_check_and_export(tmp_path, saved, core):
    board = board_from(tmp_path, f'core = "{core}"\nflash = "48 KiB"\nram = "6 KiB"')
    model = saved(small_cnn())
    budget = tinykiln.check(model, board)
    assert (budget.fits, budget.linked) == (True, core != "generic")
    assert (budget.flash.limit, budget.ram.limit) == (48 * KIB, 6 * KIB)
    assert tinykiln.export(model, tmp_path / "out", board=board).budget == budget
    with pytest.raises(InputError, match=r"no \[port\] table"):
        tinykiln.build(model, board, tmp_path / "firmware")
    with pytest.raises(InputError, match=r"no \[port\] table"):
        tinykiln.flash(model, board, emulate=True)


def test_export_gates_on_the_linked_size_given_a_cpu_and_both_limits(tmp_path, saved):
    options = tinykiln.BuildOptions(max_flash="2 KiB", max_ram=3001)
    with pytest.raises(OverBudgetError, match=r"flash is [\d,]+ bytes of 2,048"):
        tinykiln.export(saved(small_cnn()), tmp_path / "out", cpu="cortex-m33", options=options)
    assert not (tmp_path / "out").exists()
