"""The OpenMMLab packages are an extra, so their absence needs a message of its own."""

import sys
from importlib.util import find_spec


def require_openmmlab() -> None:
    missing = [name for name in ("mmengine", "mmcv", "mmdet") if find_spec(name) is None]
    if missing:
        message = (
            f"mmdet_points needs {', '.join(missing)}: "
            'in its checkout, run pip install ".[standalone]"'
        )
        run_as_command = sys.argv[:1] == ["-m"]  # so it reads while `python -m` imports a package
        raise SystemExit(message) if run_as_command else ImportError(message)
