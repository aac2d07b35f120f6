"""Every full-size config against its authors' recipe. Constructors' defaults count as values."""

import inspect

import pytest
import yaml
from mmdet.registry import MODELS, OPTIMIZERS, PARAM_SCHEDULERS, TASK_UTILS, TRANSFORMS

from tests.helpers import CONFIGS, load_config

COCO_IMAGES = 118287
# Config, total batch, rate, epochs or thousands of steps, drops, and its PARTS after its method's.
# A variant that was never published holds the recipe that it starts from, and its own changes.
TABLE = """
reppoints_r50_fpn                   16 0.01      12 8,11
reppoints_r50_fpn_minmax            16 0.01      12 8,11   minmax
reppoints_r50_fpn_partial_minmax    16 0.01      12 8,11   partial_minmax
reppoints_r50_fpn_box_center        16 0.01      12 8,11   minmax grid
reppoints_r50_fpn_box_anchor        16 0.01      12 8,11   minmax grid anchor
reppoints_r50_fpn_giou              16 0.01      12 8,11   giou_stages
reppoints_r50_fpn_2x                16 0.01      24 16,22
reppoints_r50_fpn_2x_ms             16 0.01      24 16,22  ms
reppoints_r101_fpn                  16 0.01      24 16,22  r101
reppoints_r101_fpn_ms               16 0.01      24 16,22  r101 wide_ms
reppoints_r101_fpn_dcn              16 0.01      24 16,22  r101 dcn
reppoints_r101_fpn_dcn_ms           16 0.01      24 16,22  r101 dcn wide_ms
reppoints_x101_fpn_dcn              16 0.01      24 16,22  x32x4 dcn
reppoints_x101_fpn_dcn_ms           16 0.01      24 16,22  x32x4 dcn ms
lsnet_bbox_r50_fpn                  16 0.01      12 8,11
lsnet_bbox_r50_fpn_2x               16 0.01      24 16,22  ms
lsnet_bbox_x101_fpn                 16 0.01      24 16,22  ms x64x4
lsnet_bbox_x101_fpn_dcn             16 0.01      24 16,22  ms x64x4 dcn2
lsnet_bbox_x101_fpn_dcn_cpv         16 0.01      24 16,22  ms x64x4 dcn2 cpv
lsnet_bbox_res2net101_fpn_dcn_cpv   16 0.01      24 16,22  ms res2net dcn2 cpv
lsnet_segm_r50_fpn                  16 0.01      12 8,11   masks
lsnet_segm_x101_fpn_dcn             16 0.01      30 28,30  masks ms x64x4 dcn2
lsnet_segm_res2net101_fpn_dcn       16 0.01      30 28,30  masks ms res2net dcn2
lsnet_pose_r50_fpn                  48 0.01      12 8,11   poses obj_box
lsnet_pose_r50_fpn_kps_box          48 0.01      12 8,11   poses
lsnet_pose_x101_fpn_dcn             48 0.01      60 54,56  poses obj_box ms x64x4 dcn2
lsnet_pose_x101_fpn_dcn_kps_box     48 0.01      24 12,20  poses ms x64x4 dcn2
lsnet_multi_r50_fpn                 16 0.01      12 8,11   multi
centernet_r18_dcn                  114 5e-4     140 90,120 coco r18 narrow
centernet_r18_dcn_stock            114 5e-4     140 90,120 coco r18 narrow stock
centernet_r101_dcn                  96 3.75e-4  140 90,120 coco r101 narrow
centernet_dla34                    128 5e-4     140 90,120 coco
centernet_dla34_giou               128 5e-4     140 90,120 coco giou_box
centernet_hg104                     24 2.5e-4    50 40     coco hg104
centernet_pose_dla34               128 5e-4     140 90,120 coco joints
centernet_pose_hg104                24 2.5e-4    50 40     coco joints hg104
centernet_3d_dla34                  16 1.25e-4   70 45,60  kitti
centernet_3d_dla34_projected        16 1.25e-4   70 45,60  kitti
triplets_hg52                       48 2.5e-4  480k 450
triplets_hg52_true_centers          48 2.5e-4  480k 450
triplets_hg104                      48 2.5e-4  480k 450    hg104
triplets_hg104_cornernet            48 2.5e-4  480k 450    hg104 cornernet
matrixnet_corners_r50               23 5e-5    350k 300    corners
matrixnet_corners_r101              23 5e-5    350k 300    corners r101
matrixnet_corners_r152              23 5e-5    350k 300    corners r152
matrixnet_corners_x101              23 5e-5    350k 300    corners x32x8
matrixnet_centers_r50               19 5e-5    500k 370    centers
matrixnet_centers_r101              19 5e-5    500k 370    centers r101
matrixnet_centers_r152              19 5e-5    500k 370    centers r152
"""
WITHOUT_A_PUBLISHED_RECIPE = ["reppoints_r18_fpn"]
ROWS = {name: row for name, *row in map(str.split, TABLE.strip().splitlines())}

# The keys are those of `settings_of`. Later parts override earlier ones, and null is "not set".
PARTS = yaml.safe_load("""
imagenet: &imagenet {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
bgr: &bgr {mean: [0.40789654, 0.44719302, 0.47026115], std: [0.28863828, 0.27408164, 0.27809835]}
adam: &adam {optimizer: {type: Adam, weight_decay: 0}, clip.max_norm: null, warmup_steps: 0,
  gamma: 0.1}
crops: &crops {ratios: [0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3], margin: 128, flip_prob: 0.5,
  color_jitter: {strength: 0.4, lighting: 0.1}, max_per_img: 100}
soft: &soft {method: gaussian, sigma: 0.5, min_score: 0.001, offset: 1}
fpn: &fpn {<<: *imagenet, bgr_to_rgb: true, pad_size_divisor: 32, scale: [1333, 800], prob: 0.5,
  backbone: {depth: 50, frozen_stages: 1, norm_eval: true, dcn.type: null}, feat_channels: 256,
  neck: {out_channels: 256, start_level: 1, add_extra_convs: on_input, norm_cfg.num_groups: 32},
  stacked_convs: 3, gradient_mul: 0.1, loss_cls: {alpha: 0.25, gamma: 2, loss_weight: 1},
  optimizer: {type: SGD, momentum: 0.9, weight_decay: 0.0001}, clip.max_norm: 35, gamma: 0.1,
  warmup_steps: 500, init.assigner: {scale: 4, rule: nearest}, norm_cfg.num_groups: 32,
  val.scale: [1333, 800], nms_pre: 1000, score_thr: 0.05, max_per_img: 100, views.flip: true}

reppoints: {<<: *fpn, transform_method: moment, warmup_start: 0.33333333, nms.iou_threshold: 0.5,
  loss_bbox_init: {beta: 0.11, loss_weight: 0.5}, loss_bbox_refine: {beta: 0.11, loss_weight: 1},
  refine.assigner: {pos_iou_thr: 0.5, neg_iou_thr: 0.4, match_low_quality: true},
  views.scales: [[1333, 400], [1333, 600], [1333, 800], [1666, 1000], [2000, 1200], [2333, 1400]]}
minmax: {transform_method: minmax}
partial_minmax: {transform_method: partial_minmax}
grid: {use_grid_points: true}
anchor: {init.assigner: {scale: null, rule: null, pos_iou_thr: 0.5, neg_iou_thr: 0.4}}
giou_stages: {loss_bbox_init: {type: GIoULoss, beta: null, loss_weight: 1},
  loss_bbox_refine: {type: GIoULoss, beta: null, loss_weight: 2}}

lsnet: {<<: *fpn, tasks: [bbox], conv_module_type: dcn, pyramid_sources: 3, stage_weights: [1, 2],
  corner_dim: null, refine.assigner.topk: 9, warmup_start: 0.001, nms.iou_threshold: 0.6,
  tta.voting: {iou_threshold: 0.66, min_score: 0.05, max_per_img: 1000},
  views.scales: [[3000, 400], [3000, 500], [3000, 600], [3000, 640], [3000, 700], [3000, 900],
    [3000, 1000], [3000, 1100], [3000, 1200], [3000, 1300], [3000, 1400], [3000, 1800]],
  views.size_ranges: [[96, null], [96, null], [64, null], [64, null], [64, null], [0, null],
    [0, null], [0, 256], [0, 256], [0, 192], [0, 192], [0, 96]]}
cpv: {corner_dim: 64}
masks: {tasks: [segm], contour_points: 36}
poses: {tasks: [keypoints], nms_pre: 100, max_per_img: 20, metric.keypoint_min_area: 1024}
obj_box: {tasks: [bbox, keypoints], task_weights.bbox: 0.1, with_extreme: false}
multi: {tasks: [bbox, segm, keypoints]}

centernet: {<<: *adam, bgr_to_rgb: false, pad_size_divisor: 32, feat_channels: 256, flip: false,
  coder.radius: {formula: legacy, min_iou: 0.7}, loss_heatmap.loss_weight: 1, max_per_img: 100,
  box: {loss_wh: {type: L1Loss, loss_weight: 0.1}, loss_offset: {type: L1Loss, loss_weight: 1}}}
coco: {<<: [*bgr, *crops], size: [512, 512], long_side: [512, 512], test_margin: 1, score_thr: 0,
  views.factors: [1, 0.5, 0.75, 1.25, 1.5], tta.test_cfg: {flip: true, nms: *soft}}
narrow: {feat_channels: 64, small_start: true, neck.channels: [256, 128, 64],
  backbone: {frozen_stages: -1, norm_eval: false}}
stock: {<<: *imagenet, bgr_to_rgb: true, coder.radius: {formula: exact, min_iou: 0.3}}
giou_box: {box: {loss_wh: &none {type: null, loss_weight: null}, loss_offset: *none}}
joints: {pose: {loss_joints.loss_weight: 1, loss_joint_heatmap.loss_weight: 1,
  loss_joint_offset.loss_weight: 1, snapping: {candidates: 100, min_score: 0.1, reach: 0.3}}}
kitti: {<<: *imagenet, size: [1280, 384], jitter_prob: 0.5, scale: 0.4, shift: 0.1, score_thr: 0.2,
  color_jitter.strength: null, coder: {slots: 50, radius.round_up: false}, val.size: [1280, 384],
  cuboid: {loss_depth.loss_weight: 1, loss_dimensions.loss_weight: 1, loss_orientation.beta: 1}}

triplets: {<<: [*adam, *bgr, *crops], bgr_to_rgb: false, size: [511, 511], pad_size_divisor: 128,
  pad_shortfall: 1, test_margin: 0, backbone.num_stacks: 1, pooled_channels: 128, flip: true,
  with_center: true, center_pooling: true, cascade_pooling: true, peaks: 70, pairs: 1000,
  loss_offset: {beta: 1, loss_weight: 1}, loss_embedding: {pull_weight: 0.1, push_weight: 0.1},
  embedding_distance: 0.5, max_overhang: 5, nms: *soft, views.factors: [1, 0.6, 1.2, 1.5, 1.8],
  tta.test_cfg.nms.merge_exponent: 10}
cornernet: {with_center: false, cascade_pooling: false, peaks: 100}

matrixnet: {<<: [*adam, *imagenet, *crops], pad_size_divisor: 128, val.long_side: [900, 900],
  backbone: {depth: 50, frozen_stages: -1, norm_eval: false}, feat_channels: 256, nms: *soft,
  neck: {out_channels: 256, size: 5, band: 2}, stacked_convs: 4, flip: true}
corners: {size: [512, 512], test_margin: 1, distance_unit: 4, peaks: 50, pairs: 1000,
  loss_offset: {beta: 1, loss_weight: 1}, loss_distance: {beta: 1, loss_weight: 0.1},
  per_view: 5000, matching_threshold: 0.3, max_disagreement: 0.25, nms.merge_exponent: 6}
centers: {size: [640, 640], test_margin: 0, loss_sides: {beta: 1, loss_weight: 1}, peaks: 100,
  per_view: 300, nms.merge_exponent: 8}

ms: {scale: [[1333, 480], [1333, 960]]}
wide_ms: {scale: [[1600, 400], [1600, 1400]]}
r18: {backbone.depth: 18}
r101: {backbone.depth: 101}
r152: {backbone.depth: 152}
x32x4: {backbone: {type: ResNeXt, depth: 101, groups: 32, base_width: 4}}
x32x8: {backbone: {type: ResNeXt, depth: 101, groups: 32, base_width: 8}}
x64x4: {backbone: {type: ResNeXt, depth: 101, groups: 64, base_width: 4}}
res2net: {backbone: {type: Res2Net, depth: 101}}
dcn: {backbone: {dcn.type: FastDCN, stage_with_dcn: [false, true, true, true]}}
dcn2: {backbone: {dcn.type: FastDCNv2, stage_with_dcn: [false, true, true, true]}}
hg104: {backbone.num_stacks: 2, num_stacks: 2, pad_size_divisor: 128}
""")


def filled(node):
    """With the defaults of each constructor that it names."""
    if not isinstance(node, dict):
        return node
    registries = MODELS, TRANSFORMS, TASK_UTILS, OPTIMIZERS, PARAM_SCHEDULERS
    built = "type" in node and next(filter(None, (r.get(node["type"]) for r in registries)), None)
    signatures = [inspect.signature(c.__init__) for c in (built or object).__mro__[::-1]]
    defaults = {k: p.default for s in signatures for k, p in s.parameters.items()}
    return {key: filled(value) for key, value in (defaults | node).items()}


def flat(node, prefix=""):
    if isinstance(node, dict):
        return {k: v for key in node for k, v in flat(node[key], f"{prefix}{key}.").items()}
    return {prefix[:-1]: rounded(node)}


def rounded(value):
    if isinstance(value, list | tuple):
        return list(map(rounded, value))
    return round(value, 8) if isinstance(value, float) else value


def settings_of(cfg):
    """Those of the head, its branches, the training pipeline and the schedule need no prefix."""
    model, optim, found = filled(cfg["model"]), filled(cfg["optim_wrapper"]), {}
    head, colors = model["bbox_head"], model["data_preprocessor"]
    steps = map(filled, [*cfg["train_dataloader"]["dataset"]["pipeline"], cfg["param_scheduler"]])
    for part in (model, colors, head, head.get("branches"), model["train_cfg"], *steps):
        found.update(part or {})
    found.update(model["test_cfg"], optimizer=optim["optimizer"], clip=optim.get("clip_grad"))
    found.update({key: [value / 255 for value in colors[key]] for key in ("mean", "std")})
    found.update(val=cfg["test_dataloader"]["dataset"]["pipeline"][1], metric=cfg["test_evaluator"])
    found.update(tta=cfg.get("tta_model"), views=filled(cfg.get("tta_pipeline", [None])[-1]))
    return flat(dict(found, batch=cfg["recipe"]["batch_size"], run=cfg["train_cfg"]))


def test_every_full_size_config_is_listed():
    full_size = [name.removesuffix(".py") for name in CONFIGS if "_tiny" not in name]
    assert sorted([*ROWS, *WITHOUT_A_PUBLISHED_RECIPE]) == sorted(full_size)


@pytest.mark.parametrize("name", ROWS)
def test_a_config_holds_its_recipe(name):
    batch, rate, length, drops, *parts = ROWS[name]
    batch, count = int(batch), int(length.removesuffix("k"))
    epochs = round(1000 * count * batch / COCO_IMAGES) if length.endswith("k") else count
    expected = {"batch": batch, "optimizer.lr": float(rate), "run.max_epochs": epochs}
    expected["drops"] = rounded([int(drop) / count for drop in drops.split(",")])
    for part in (name.split("_")[0], *parts):
        expected.update(flat(PARTS[part]))
    actual = settings_of(load_config(f"{name}.py").to_dict())
    assert {key: actual.get(key) for key in expected} == expected
