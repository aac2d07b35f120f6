_base_ = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"
custom_imports = dict(imports=["mmdet_points"])

model = dict(backbone=dict(dcn=dict(type="FastDCNv2"), stage_with_dcn=(False, True, True, True)))
