custom_imports = dict(imports=["mmdet_points"])
default_scope = "mmdet"

default_hooks = dict(
    runtime_info=dict(type="DeferredRuntimeInfoHook"),
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="AtomicCheckpointHook", interval=1, max_keep_ckpts=2),
)
custom_hooks = [
    dict(type="CompileHook"),
    dict(type="PointCheckpointHook"),
    dict(type="EpochSeedHook"),
    dict(type="SyncBuffersHook"),  # so that every process validates the weights that are saved
]
env_cfg = dict(
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),
)
visualizer = dict(type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
