"""The benchmark writes its own tables into the manual."""

import pytest

from benchmarks.pages import ROOT, write_section
from tinykiln.errors import InputError


@pytest.mark.parametrize(
    ("page", "section"),
    [
        ("README.md", "headline"),
        ("docs/performance.md", "plans"),
        ("docs/performance.md", "records"),
        ("docs/performance.md", "estimates"),
    ],
)
def test_a_table_replaces_only_its_own_section(page, section, tmp_path):
    original = (ROOT / page).read_text()
    copy = tmp_path / "page.md"
    copy.write_text(original)
    write_section(copy, section, "NEW TABLE")
    before, after = copy.read_text().split("NEW TABLE\n")
    assert original.startswith(before)
    assert original.endswith(after)
    assert "<!--" not in original[len(before) : -len(after)]


def test_a_page_without_the_section_is_left_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- bench: plans -->\nText that follows")
    with pytest.raises(InputError, match="no section"):
        write_section(page, "plans", "table")
    assert page.read_text().endswith("Text that follows")
