_base_ = "triplets_hg52.py"

model = dict(backbone=dict(num_stacks=2), bbox_head=dict(num_stacks=2))
