import mmcv
import pytest
import torch
from mmdet.apis import inference_detector

from mmdet_points import load_detector
from mmdet_points.datasets.synthetic import CLASSES
from mmdet_points.errors import UserError
from tests.helpers import edited


@pytest.mark.parametrize("name", ["best.pth", "epoch_24.pth"])
def test_a_checkpoint_is_plain_data_that_describes_itself(trained, name):
    described = torch.load(trained / name, weights_only=torch.__version__ >= "2.4")["mmdet_points"]
    assert described["format_version"] == 1 and described["skeleton"] is None
    assert described["classes"] == list(CLASSES)
    assert described["config"]["model"]["bbox_head"]["num_classes"] == 4


def test_the_checkpoint_alone_is_enough_to_predict(trained, shapes):
    model = load_detector(trained / "best.pth")
    path = str(shapes / "images" / "00000.jpg")
    found, from_array = (
        inference_detector(model, image).pred_instances for image in (path, mmcv.imread(path))
    )
    assert model.dataset_meta["classes"] == list(CLASSES)
    assert len(found) and found.points.equal(from_array.points)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda c: c["mmdet_points"].update(format_version=2), "Upgrade mmdet_points"),
        (lambda c: c.pop("mmdet_points"), "holds no config"),
        (lambda c: c["state_dict"].pop("bbox_head.moment_transfer"), "not in the checkpoint"),
        (
            lambda c: c["mmdet_points"]["config"]["model"].update(neck=dict(type="builtins.dict")),
            "'builtins.dict', which is not registered.*`imports`",
        ),
        (
            lambda c: c["mmdet_points"]["config"]["model"]["neck"].update(
                nms=dict(type="builtins.dict")
            ),
            "'builtins.dict'",
        ),
        (
            lambda c: c["mmdet_points"]["config"]["model"].update(
                type="KnowledgeDistillationSingleStageDetector"
            ),
            "not built from",
        ),
        (
            lambda c: c["mmdet_points"]["config"]["model"].update(
                neck=dict(type="CameraMotionCompensation")
            ),
            "not built from",
        ),
    ],
)
def test_refusals(trained, tmp_path, edit, cause):
    with pytest.raises(UserError, match=cause):
        load_detector(edited(trained, tmp_path, edit))


def test_the_constants_in_some_published_files_are_passed_over(trained, tmp_path):
    def add(content):
        content["state_dict"]["data_preprocessor.mean"] = torch.zeros(3, 1, 1)

    assert load_detector(edited(trained, tmp_path, add)).data_preprocessor.mean.all()
