import sys

from mmdet_points.cli import main

if __name__ == "__main__":
    main(["check_device", *sys.argv[1:]])
