import json
import math
import subprocess
from pathlib import Path

import pytest

from tests.helpers import needs_compiled_mmcv, python, run_python


def stock_results(*arguments):
    output = run_python(Path(__file__).with_name("stock_results.py"), *arguments)
    return json.loads(output.splitlines()[-1])


@pytest.fixture(scope="module")
def with_our_import():
    return stock_results("ours")


def test_custom_imports_lets_stock_models_train_and_predict(with_our_import):
    assert len(with_our_import) == 5
    for name, result in with_our_import.items():
        assert math.isfinite(result["loss"]) and result["moved"] > 10 and result["boxes"], name


@needs_compiled_mmcv
def test_custom_imports_changes_nothing_where_mmcv_is_compiled(with_our_import):
    assert with_our_import == stock_results()


def test_without_openmmlab_the_error_is_one_line():
    without_site_packages = python("-S", "-m", "mmdet_points", "train")
    result = subprocess.run(**without_site_packages, capture_output=True, text=True)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert 'pip install ".[standalone]"' in line
