# The input of both CenterNets: BGR, with COCO's statistics.
coco_colors = dict(
    type="PointDataPreprocessor",
    mean=[255 * mean for mean in (0.40789654, 0.44719302, 0.47026115)],
    std=[255 * std for std in (0.28863828, 0.27408164, 0.27809835)],
    bgr_to_rgb=False,
    color_jitter=dict(strength=0.4, lighting=0.1),
)
