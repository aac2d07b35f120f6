import sys

from mmdet_points.cli import main

if __name__ == "__main__":
    main(["convert", *sys.argv[1:]])
