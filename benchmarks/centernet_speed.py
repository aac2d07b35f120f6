"""Times CenterNet R-18 DCN beside stock's: a training step, one image, and the training pipeline.

python benchmarks/centernet_speed.py [DATA] [--batch-size 16]
"""

import argparse

import cv2
import timing
import torch
from mmdet.registry import DATASETS
from mmengine.config import Config
from timing import milliseconds, print_header, print_row

from mmdet_points.cli.settings import Settings
from mmdet_points.datasets import find_split

CONFIG, STOCK = "centernet_r18_dcn.py", "centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py"


def compare_models(count: int) -> None:
    timing.print_comparison_header("CenterNet R-18 DCN")
    batch = timing.random_batch(count, 512, 512)
    steps = timing.stock_steps(STOCK, batch), timing.our_steps(CONFIG, batch)
    timing.compare(f"Training step, {count} x 512 x 512", *steps)
    image = timing.random_batch(1, 512, 512)
    same_canvas = Settings(CONFIG, ["model.data_preprocessor.test_margin=0"]).cfg
    stock = timing.predictions(timing.stock_config(STOCK), image, is_stock=True)
    timing.compare("One image, with decoding", stock, timing.predictions(same_canvas, image), 9)


def compare_pipelines(root: str) -> None:
    """On one thread, as in a loader's worker."""
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    split = find_split(root, "train")

    def rate(cfg: Config) -> float:
        cfg.update(data_root=None, ann_file=str(split.annotations))
        dataset = DATASETS.build(dict(cfg, data_prefix=dict(img=str(split.images))))
        epoch = milliseconds(lambda: all(dataset[i] for i in range(len(dataset))), repeats=3)
        return 1000 * len(dataset) / epoch

    stock = rate(timing.stock_config(STOCK).train_dataloader.dataset.dataset)
    ours = rate(Settings(CONFIG, []).cfg.train_dataloader.dataset)
    print_header("Training pipeline", "Stock, samples/s", "Ours, samples/s", "Gain")
    print_row("One core", f"{stock:.0f}", f"{ours:.0f}", f"{ours / stock:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="COCO's images, or some of them, for the pipeline")
    parser.add_argument("--batch-size", type=int, default=16, help="0 skips the models")
    arguments = parser.parse_args()
    timing.set_up()
    if arguments.batch_size:
        compare_models(arguments.batch_size)
    if arguments.data:
        compare_pipelines(arguments.data)


if __name__ == "__main__":
    main()
