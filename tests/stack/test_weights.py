import pickle

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmdet_points.errors import UserError
from mmdet_points.stack.weights import read_weights, restricted_loading


@pytest.mark.parametrize("zipped", [True, False])
def test_reads_a_stock_checkpoint(tmp_path, zipped):
    hub = dict(log_scalars=dict(loss=HistoryBuffer([1.0], [1])), runtime_info=dict(iter=3))
    meta = dict(epoch=2, palette=np.eye(2), score=np.float64(0.5), config="raise SystemExit")
    content = dict(state_dict=dict(w=torch.ones(2)), message_hub=hub, meta=meta)
    torch.save(content, tmp_path / "stock.pth", _use_new_zipfile_serialization=zipped)
    read = read_weights(tmp_path / "stock.pth")
    assert read["state_dict"]["w"].tolist() == [1, 1]
    assert read["message_hub"]["runtime_info"] == dict(iter=3)
    assert set(read["meta"]) == {"epoch", "palette", "score"}  # Runner.resume executes "config"


@pytest.mark.parametrize("save", [torch.save, lambda x, path: path.write_bytes(pickle.dumps(x))])
def test_runs_no_code(tmp_path, save):
    marker = tmp_path / "marker"

    class OpensAFile:
        def __reduce__(self):
            return open, (str(marker), "w")

    save(dict(state_dict=OpensAFile()), tmp_path / "bad.pth")
    with pytest.raises(UserError, match="only plain data"):
        read_weights(tmp_path / "bad.pth")
    assert not marker.exists()


def test_other_files_are_refused(tmp_path):
    torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save(str(tmp_path / "script.pth"))
    (tmp_path / "empty.pth").touch()
    for name, cause in dict(
        script="TorchScript", empty="cannot be read", no="no checkpoint"
    ).items():
        with pytest.raises(UserError, match=cause):
            read_weights(tmp_path / f"{name}.pth")


def test_hub_weights_lose_their_classifier(tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file({"conv1.weight": torch.ones(1), "fc.bias": torch.ones(1)}, path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, _: {"a/b": path}[repo])
    assert list(CheckpointLoader.load_checkpoint("hf://a/b")) == ["conv1.weight"]


def test_a_failed_download_names_the_remedy(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match=r"init_cfg\.checkpoint=FILE"):
        CheckpointLoader.load_checkpoint("hf://a/b")


def test_a_download_is_read_as_plain_data_too(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(
        torch.hub, "download_url_to_file", lambda _, path: torch.save(dict(a=print), path)
    )
    with restricted_loading(), pytest.raises(UserError, match="only plain data"):
        CheckpointLoader.load_checkpoint("torchvision://resnet18")
