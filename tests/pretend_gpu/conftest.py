import cv2
import numpy as np
import pytest

from tests.helpers import copy_with_edits, real_data
from tests.pretend_gpu import Card


@pytest.fixture
def card(request):
    """A test may name its compute capability, or give all the arguments of a `Card`."""
    given = getattr(request, "param", {})
    return Card(**given) if isinstance(given, dict) else Card(given)


@pytest.fixture
def bccd():
    return real_data("bccd")


@pytest.fixture(scope="session")
def wide_shapes(shapes, tmp_path_factory):
    """Of the aspect ratio that fills 1333 x 800, the largest input of the pyramid models."""
    root = tmp_path_factory.mktemp("wide")

    def widen(content):
        for image in content["images"]:
            pixels = cv2.imread(str(shapes / "images" / image["file_name"]))
            image.update(width=400, file_name=str(root / image["file_name"]))
            cv2.imwrite(image["file_name"], np.pad(pixels, ((0, 0), (0, 80), (0, 0))))

    return copy_with_edits(shapes, root / "data", widen)
