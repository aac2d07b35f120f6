# The paper's analysis of errors: tests triplets_hg52's weights with the labelled centres.
_base_ = "triplets_hg52.py"

model = dict(test_cfg=dict(true_centers=True))
val_dataloader = _base_.val_dataloader
val_dataloader.dataset.pipeline[2].meta_keys = ["instances"]
test_dataloader = val_dataloader
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].meta_keys = ["instances"]
