"""What the gate makes of a chip whose CPU is unknown, and of RAM outside the chip."""

import pytest

import tinykiln
from tests.support.firmware import board_from, heavy_dense, small_cnn, wide_cnn
from tinykiln.errors import InputError
from tinykiln.targets import bare_chip

SDRAM = """extends = "stm32f7"
    ram.size = "1 KiB"
    ram.banks = [{ name = "SDRAM", origin = 0xC000_0000, size = "8 MiB" }]"""


def saved(folder, model):
    (folder / "m.tflite").write_bytes(model)
    return folder / "m.tflite"


def test_a_generic_chip_gets_a_32_bit_estimate_and_never_this_computers_sizes(tmp_path):
    model = saved(tmp_path, small_cnn())
    esp32 = board_from(tmp_path, 'core = "generic"\nflash = "4 MiB"\nram = "320 KiB"')
    budget = tinykiln.check(model, esp32)
    assert (budget.fits, budget.linked, budget.estimated) == (True, False, True)
    assert "RV32IMAC" in budget.remarks[0]
    risc_v = tinykiln.check(model, bare_chip("rv32imac", "4 MiB", "320 KiB"))
    assert budget.flash.used == pytest.approx(risc_v.flash.used, rel=0.05)
    with pytest.raises(tinykiln.OverBudgetError, match="flash is an estimated"):
        tinykiln.check(model, bare_chip("generic", "2 KiB", "8 KiB")).require()


def test_a_build_of_tflite_micro_is_not_linked_for_a_generic_chip(tmp_path):
    options = tinykiln.BuildOptions(engine="tflm", tflm=tmp_path)
    with pytest.raises(InputError, match="names no CPU"):
        tinykiln.check(
            saved(tmp_path, small_cnn()), bare_chip("generic", "4M", "1M"), options=options
        )


def test_our_firmware_is_never_built_around_sdram_that_it_does_not_start(tmp_path):
    model, board = saved(tmp_path, wide_cnn()), board_from(tmp_path, SDRAM)
    with pytest.raises(InputError, match=r"(?s)needs SDRAM.*--with-runner"):
        tinykiln.build(model, board, tmp_path / "firmware")
    with pytest.raises(InputError, match="needs SDRAM"):
        tinykiln.flash(model, board, emulate=True)
    assert not (tmp_path / "firmware").exists()


def test_an_export_for_sdram_says_what_the_mpu_must_do(tmp_path, caplog):
    model, board = saved(tmp_path, wide_cnn()), board_from(tmp_path, SDRAM)
    assert tinykiln.export(model, tmp_path / "library", board=board).budget.fits
    assert "SDRAM, which is Device memory" in caplog.text


def test_speed_does_not_move_the_arena_off_the_chip_to_hold_more_weights(tmp_path):
    model = saved(tmp_path, heavy_dense(256, 64))
    board = board_from(tmp_path, SDRAM.replace("1 KiB", "8 KiB"))
    options = tinykiln.BuildOptions(optimize="speed")
    assert tinykiln.check(model, "stm32f7", options=options).ram.used > 8192
    budget = tinykiln.build(model, board, tmp_path / "firmware", options=options).budget
    assert budget.banks["SDRAM"].used == 0
