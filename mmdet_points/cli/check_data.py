from argparse import Namespace

from ..apis import data_check
from .process import with_flags


def run(arguments: Namespace) -> None:
    options = data_check.Options(
        data=arguments.data or "data/coco",
        images=arguments.images,
        val_data=arguments.val_data,
        val_images=arguments.val_images,
        cfg_options=arguments.cfg_options,
    )
    if arguments.contour_points or arguments.keypoint_noise:
        asked = arguments.contour_points or (), arguments.keypoint_noise or ()
        lines = data_check.label_bounds(arguments.config, options, arguments.split, *asked)
    else:
        lines = data_check.check_data(arguments.config, options, arguments.split, arguments.out)
    for line in lines:
        print(with_flags(line), flush=True)
