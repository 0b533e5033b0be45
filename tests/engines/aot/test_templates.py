"""Kernel templates read as C or assembly: Python works out values, and they only place them."""

from pathlib import Path

import jinja2
from jinja2 import nodes

from tinykiln.engines.aot import backends

BACKENDS = Path(backends.__file__).parent
KERNELS = Path(__file__).parents[3] / "templates" / "kernels"


def built_text(source):
    """The lines on which a template joins strings with `~`, or formats one with `%`."""
    tree = jinja2.Environment().parse(source)
    joins = list(tree.find_all(nodes.Concat))
    formats = [
        node
        for node in tree.find_all(nodes.Mod)
        if isinstance(node.left, nodes.Const) and isinstance(node.left.value, str)
    ]
    return [node.lineno for node in joins + formats]


def test_the_check_finds_joins_and_formats_but_not_remainders():
    assert built_text('{{ a ~ b }}\n{{ "r%d" % a }}\n{{ a % 2 }} ~x % 3') == [1, 2]


def test_no_kernel_template_builds_text():
    paths = [*KERNELS.glob("*.j2"), *BACKENDS.rglob("*.j2")]
    assert len(paths) > 50
    assert {path.name: lines for path in paths if (lines := built_text(path.read_text()))} == {}
