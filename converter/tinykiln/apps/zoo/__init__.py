"""Published networks at any size, and the search for the largest that fits."""

from tinykiln.apps.zoo.families import FAMILIES, Family, Variant, find_family
from tinykiln.apps.zoo.mockup import mock_up
from tinykiln.apps.zoo.search import largest

__all__ = ["FAMILIES", "Family", "Variant", "find_family", "largest", "mock_up"]
