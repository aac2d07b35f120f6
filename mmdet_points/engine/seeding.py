import random

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner


def seed_from(*entropy: int) -> None:
    """Seeds Python, NumPy and PyTorch. Neighbouring tuples give unrelated random numbers."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    for start in (random.seed, np.random.seed, torch.manual_seed):
        start(seed)


@HOOKS.register_module()
class EpochSeedHook(Hook):
    """Gives each epoch and process its own random numbers, so that a resumed run goes on as it
    would have. Stock would draw the first epoch's again, and the same ones in every process."""

    def before_train_epoch(self, runner: Runner) -> None:
        seed_from(runner.seed, runner.epoch, runner.rank)
