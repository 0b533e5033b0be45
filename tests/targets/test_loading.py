import pytest
from msgspec.structs import replace

from tests.support.firmware import board_from, board_text
from tinykiln.errors import InputError
from tinykiln.targets import load_board


def test_the_bootloader_is_not_ours_to_fill():
    assert load_board("atmega328p").flash.usable == 32768 - 512


def test_a_file_that_extends_a_board_changes_only_what_it_names(tmp_path):
    parent = load_board("stm32f7")
    board = board_from(tmp_path, 'extends = "STM32F7"\nfpu = "none"\nport.rx = "PA10"')
    assert board == replace(parent, name="mine", fpu=None, port=replace(parent.port, rx="PA10"))


def test_a_port_of_another_family_inherits_none_of_the_parents_keys(tmp_path):
    port = 'port = { family = "stm32h743", uart = "USART1", tx = "PA9", rx = "PA10" }'
    board = board_from(tmp_path, f'extends = "nucleo_f767zi"\nram = "128 KiB"\n{port}')
    assert board.port.hse_hz == 0


def test_a_board_file_saved_on_windows_is_the_same_board(tmp_path):
    path = tmp_path / "My Board.TOML"
    text = board_text("stm32f7").replace("cortex-m7", "Cortex-M7").replace("PA9", "pa9")
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_board(path) == replace(load_board("STM32F7"), name="My Board")


def test_an_unknown_board_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean stm32f7"):
        load_board("stm32f746")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("clock_hz", "clock", "unknown key `clock`"),
        ("216_000_000", "400_000_000", "24 to 216"),
        ('"1 MiB"', '"large"', "flash.size"),
        ('"PA9"', '"PZ9"', "port.tx"),
        ('core = "cortex-m7"', 'core = "avr"', "no avr core"),
        ('core = "cortex-m7"', 'core = "xtensa"', "'xtensa' is none of cortex-m4"),
        ('core = "cortex-m7"', "", "neither `extends` nor `core`"),
        ('family = "stm32f7"', 'family = "pic"', "port.family"),
        ("115_200", "50", "50 baud"),
        ("[port]", "[port", "line"),
    ],
)
def test_a_fault_in_a_board_file_is_named(tmp_path, old, new, cause):
    path = tmp_path / "mine.toml"
    path.write_text(board_text("stm32f7").replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_board(path)


def test_a_board_gives_the_prices_in_which_it_differs_from_its_cpu(tmp_path):
    path = tmp_path / "own.toml"
    path.write_text('extends = "stm32f7"\n[prices]\ncache_bytes = 16384\n')
    prices = load_board(path).priced_cpu.prices
    assert (prices.cache_bytes, prices.flash_miss) == (16384, 9)
    for fault, cause in (("cache = 1", "no key `cache`"), ("line_bytes = 0", "nor a line empty")):
        path.write_text(f'extends = "stm32f7"\n[prices]\n{fault}\n')
        with pytest.raises(InputError, match=cause):
            load_board(path)
