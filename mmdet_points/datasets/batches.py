"""How a GPU's loader forms batches, and hands them from its workers to the training process."""

import io
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler, pseudo_collate
from mmengine.registry import FUNCTIONS
from torch.utils.data import default_collate


@FUNCTIONS.register_module()
def packed_collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Stock's batch, in few pieces. Each tensor that a worker sends costs the receiver a socket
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
