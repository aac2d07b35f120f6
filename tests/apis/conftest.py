import pytest

from tests.apis.helpers import untrained


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Of a small model that was never trained, on images of 320 x 240."""
    return untrained("centernet_tiny.py", tmp_path_factory.mktemp("untrained") / "best.pth")
