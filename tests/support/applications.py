"""For the tests of the zoo, training and the examples."""

import numpy as np
import pytest

from tinykiln.conversion import runner


@pytest.fixture(scope="module")
def one_tensorflow():
    """Converts in this process, which has paid for importing TensorFlow already."""
    from tinykiln.apps.zoo import quiet  # noqa: F401  # isort: skip
    from tinykiln.conversion.keras.original import convert

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "run", lambda job, _: convert(job))
        yield


def stripes(each=20, classes=2, side=8):
    """Noisy images whose class is the row that is bright."""
    labels = np.arange(each * classes) % classes
    images = np.random.default_rng(0).integers(0, 100, (len(labels), side, side, 3), np.uint8)
    images[np.arange(len(labels)), labels] += 150
    return images, labels
