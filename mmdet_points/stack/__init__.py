"""The only code that knows the versions and gaps of torch, mmcv and mmengine."""
