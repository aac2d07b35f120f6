_base_ = "reppoints_r101_fpn.py"

model = dict(backbone=dict(dcn=dict(type="FastDCN"), stage_with_dcn=(False, True, True, True)))
