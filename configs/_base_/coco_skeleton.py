# COCO's person. --data replaces it; for other sigmas or flip pairs, set a top-level `skeleton`.
_sigmas = dict(
    eye=0.025,
    ear=0.035,
    shoulder=0.079,
    elbow=0.072,
    wrist=0.062,
    hip=0.107,
    knee=0.087,
    ankle=0.089,
)
_pairs = [(f"left_{part}", f"right_{part}") for part in _sigmas]
_limbs = [("eye", "ear"), ("shoulder", "elbow"), ("elbow", "wrist")]
_limbs += [("shoulder", "hip"), ("hip", "knee"), ("knee", "ankle")]
coco_skeleton = dict(
    classes=["person"],
    joints=["nose", *sum(_pairs, ())],
    bones=[
        *((f"{side}_{a}", f"{side}_{b}") for side in ("left", "right") for a, b in _limbs),
        ("left_shoulder", "right_shoulder"),
        ("left_hip", "right_hip"),
        ("nose", "left_eye"),
        ("nose", "right_eye"),
    ],
    flip_pairs=_pairs,
    sigmas=[0.026, *sum(zip(_sigmas.values(), _sigmas.values(), strict=True), ())],
)
coco_poses = dict(
    train=dict(ann_file="annotations/person_keypoints_train2017.json", tasks=["keypoints"]),
    val=dict(
        ann_file="annotations/person_keypoints_val2017.json", metainfo=dict(skeleton=coco_skeleton)
    ),
    evaluator=dict(
        ann_file="data/coco/annotations/person_keypoints_val2017.json",
        predicted=["bbox", "keypoints"],
    ),
)
del _sigmas, _pairs, _limbs
