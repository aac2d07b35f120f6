"""How a GPU's loader forms batches, and hands them from its workers to the training process."""

import io
import math
import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler, pseudo_collate
from mmengine.registry import FUNCTIONS
from torch.utils.data import BatchSampler, default_collate


@FUNCTIONS.register_module()
def packed_collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """MMEngine's batch, in few pieces. Each tensor that a worker sends costs the receiver a socket
    connection and a memory map, so labels go as bytes, and images of one size as one tensor."""
    batch = pseudo_collate(items)
    images = batch["inputs"]
    if torch.is_tensor(images[0]) and len({image.shape for image in images}) == 1:
        stacked = default_collate([image.permute(1, 2, 0) for image in images])
        batch["inputs"] = stacked.permute(0, 3, 1, 2)
    return dict(batch, data_samples=_SentAsBytes(batch["data_samples"]))


class _SentAsBytes(list[Any]):
    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        _TensorsAsArrays(buffer, pickle.HIGHEST_PROTOCOL).dump(list(self))
        return pickle.loads, (buffer.getvalue(),)


class _TensorsAsArrays(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (_tensor_of, (value.numpy(),)) if type(value) is torch.Tensor else NotImplemented


def _tensor_of(array: Any) -> torch.Tensor:
    return torch.from_numpy(array)


@DATA_SAMPLERS.register_module()
class SimilarShapeSampler(DefaultSampler):
    """For testing. Only images of one padded shape run together, so it makes them neighbours."""

    def __iter__(self) -> Iterator[int]:
        records = map(self.dataset.get_data_info, range(len(self.dataset)))
        keys = [(record["width"] / record["height"], record["width"]) for record in records]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        return (order[index] for index in super().__iter__())


@DATA_SAMPLERS.register_module()
class FullBatchSampler(BatchSampler):
    """For training. Fills an epoch's short last batch up with its first images, since a batch of
    another size cannot replay the step's CUDA graph.

    No batch holds an image twice, so fewer images than a batch make a short one all the same.

    Args:
        by_orientation: Keeps portrait and landscape images apart, as `AspectRatioBatchSampler`
            does, but in the last batches too: padding both to one shape takes much more memory.
    """

    def __init__(
        self, sampler: DefaultSampler, batch_size: int, by_orientation: bool = False
    ) -> None:
        super().__init__(sampler, batch_size, drop_last=False)
        self._dataset, self._samples = sampler.dataset, len(sampler)
        orientations = map(self._is_portrait, range(len(self._dataset)))
        self._is_mixed = by_orientation and any(a != b for a, b in pairwise(orientations))

    def __len__(self) -> int:
        """The same for every epoch and process, so the most that any order can need."""
        if self._is_mixed:  # At worst, one image is alone in its batch, and the rest fill others.
            return 1 + math.ceil((self._samples - 1) / self.batch_size)
        return math.ceil(self._samples / self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        size, steps = self.batch_size, 0
        groups: dict[bool, list[int]] = defaultdict(list)
        for index in self.sampler:
            group = groups[self._is_mixed and self._is_portrait(index)]
            group.append(index)
            if len(group) % size == 0:
                yield group[-size:]
        for group in groups.values():
            steps += math.ceil(len(group) / size)
            if leftovers := len(group) % size:
                yield self._batch_from(group, -leftovers)
        if steps < len(self):
            yield self._batch_from(max(groups.values(), key=len), size)

    def _batch_from(self, group: list[int], start: int) -> list[int]:
        return (group[start:] + group[:start])[: self.batch_size]

    def _is_portrait(self, index: int) -> bool:
        record = self._dataset.get_data_info(index)
        return record["width"] < record["height"]
