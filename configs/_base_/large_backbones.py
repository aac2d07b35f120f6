# The backbones of LSNet's published table, as changes to ResNet-50.
deformable = dict(dcn=dict(type="FastDCNv2"), stage_with_dcn=(False, True, True, True))
x101 = dict(
    type="ResNeXt",
    depth=101,
    groups=64,
    base_width=4,
    init_cfg=dict(checkpoint="hf://timm/resnext101_64x4d.gluon_in1k"),
)
x101_dcn = dict(x101, **deformable)
res2net101_dcn = dict(
    deformable,
    type="Res2Net",
    depth=101,
    scales=4,
    base_width=26,
    init_cfg=dict(checkpoint="open-mmlab://res2net101_v1d_26w_4s"),
)
