"""Measurements. `performance` and `models` each write their page of docs/."""

import mmdet_points  # noqa: F401  (first: it supplies mmcv's operators)
