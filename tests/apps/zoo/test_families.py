import pytest

from tinykiln import InputError, Variant
from tinykiln.apps.zoo import FAMILIES, mock_up
from tinykiln.cpus import GENERIC
from tinykiln.engines import compile_graph
from tinykiln.model import operators

FLOOR = (256, 144, 3), 8


@pytest.mark.parametrize(
    ("variant", "parameters"),
    [
        (("xception", 1, *FLOOR), 9_549_464),
        (("xception", 0.5, *FLOOR), 2_421_120),
        (("xception", 0.25, *FLOOR), 622_160),
        (("mobilenet", 0.5, *FLOOR), 833_640),
        (("mobilenet", 0.53, *FLOOR), 930_435),
        (("mobilenet", 0.75, *FLOOR), 1_839_128),
        (("mobilenet", 1, *FLOOR), 3_237_064),
        (("densenet", 4, *FLOOR), 169_086),
        (("densenet", 8, *FLOOR), 527_976),
        (("densenet", 10, *FLOOR), 784_833),
        (("densenet", 32, *FLOOR), 7_045_704),
        (("posture", 1, (256, 256, 3), 2), 6_402_145),
        (("yolov4-tiny", 1, (416, 416, 3), 2), 5_882_634),
    ],
)
def test_parameter_counts_are_the_published_ones(variant, parameters):
    assert Variant(*variant).parameters == parameters


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_keras_builds_what_the_blueprint_says(family):
    variant = Variant(family.name, family.sizes[2], (32, 64, 1), 3)
    model = variant.build()
    assert model.count_params() == variant.parameters
    assert [x.shape[1:] for x in model.outputs] == [x.shape for x in variant.blueprint.outputs]


@pytest.mark.parametrize("name", ["xception", "posture-pooled", "yolov4-tiny", "tcn"])
def test_a_mock_up_has_no_channel_for_the_compiler_to_prune(name):
    graph = mock_up(Variant(name, 0.125, (32, 32, 3), 2).blueprint)
    operators.check(graph)
    assert all(step.channels is None for step in compile_graph(graph, GENERIC).steps)


def test_the_pooled_head_does_not_grow_with_the_input():
    small, large = (Variant("posture-pooled", 1, (n, n, 3), 2).parameters for n in (32, 256))
    assert small == large


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        (("resnet", 1, *FLOOR), "unknown family"),
        (("xception", 25, *FLOOR), "at most 1"),
        (("xception", float("nan"), *FLOOR), "above 0"),
        (("densenet", 0.5, *FLOOR), "whole number"),
        (("mobilenet", 1, (96, 96), 2), "height, width and channels"),
        (("mobilenet", 1, (96, 96, 3), 1), "2 to 10,000 classes"),
        (("posture", 1, (8, 8, 1), 2), "too small"),
        (("yolov4-tiny", 1, (100, 96, 3), 2), "32 divides"),
    ],
)
def test_a_variant_that_cannot_exist_is_refused(variant, cause):
    with pytest.raises(InputError, match=cause):
        Variant(*variant)
