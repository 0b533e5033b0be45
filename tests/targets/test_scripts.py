"""Which scripts programming a board runs, and whether the user supplied them."""

from pathlib import Path

import pytest

from tests.support.firmware import board_from
from tinykiln.targets import list_boards, load_board

DISCO = "board/stm32f746g-disco.cfg"


@pytest.fixture(autouse=True)
def _in_a_folder_with_scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("board").mkdir()
    Path(DISCO).write_text("echo mine")
    Path("own.cfg").write_text("echo mine")


def with_script(script):
    return board_from(Path(), f"extends = 'stm32f7'\nprogrammer.config = ['{script}']")


def test_a_file_in_the_current_folder_never_replaces_a_built_in_boards_script():
    assert [board.name for board in list_boards() if board.user_scripts] == []
    assert load_board("stm32f7").programmer.config == (DISCO,)
    assert board_from(Path(), "extends = 'stm32f7'").programmer.config == (DISCO,)


@pytest.mark.parametrize("script", ["own.cfg", DISCO])
def test_a_file_that_the_users_board_names_is_the_users_script(tmp_path, script):
    assert with_script(script).user_scripts == (str(tmp_path / script),)


@pytest.mark.parametrize("script", ["board/../../x.cfg", "/x.cfg", "board/x}; echo {.cfg", "x.cfg"])
def test_a_name_that_could_lead_outside_openocds_own_scripts_is_the_users(script):
    assert with_script(script).user_scripts == (script,)


def test_another_of_openocds_own_scripts_is_not_the_users():
    assert with_script("board/stm32f769i-disco.cfg").user_scripts == ()
