"""Run as a module, this brings the manual's tables up to date."""

import re
from pathlib import Path

from tinykiln.model.operators.base import OPERATORS
from tinykiln.model.operators.manual import tables

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"


def current(text):
    filled = tables()
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{filled[match[1]]}\n<!-- end -->",
        text,
        flags=re.DOTALL,
    )


def test_the_manual_lists_every_operator_with_the_rules_that_the_code_has():
    text = PAGE.read_text()
    assert text == current(text), "run: python -m tests.model.operators.test_manual"
    assert set(OPERATORS) <= set(re.findall(r"(?:CUSTOM )?\w+", text))


if __name__ == "__main__":
    PAGE.write_text(current(PAGE.read_text()))
