import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    # mim asks for the help before every run. The parser alone gives it, without importing torch.
    if "-h" in sys.argv:
        runpy.run_path(str(Path(__file__).parents[2] / "cli" / "arguments.py"), run_name="__main__")
    runpy.run_module("mmdet_points", run_name="__main__")
