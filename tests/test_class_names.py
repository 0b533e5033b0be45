"""A class's name is enough to find it, and to tell a reader which class is meant."""

import ast
from collections import defaultdict
from pathlib import Path

import tinykiln

PACKAGE = Path(tinykiln.__file__).parent


def test_no_two_classes_in_the_package_have_one_name():
    places = defaultdict(list)
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(f"{path.relative_to(PACKAGE)}:{node.lineno}")
    assert "Operator" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
