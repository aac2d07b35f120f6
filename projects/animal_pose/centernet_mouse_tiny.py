_base_ = "../../configs/centernet_pose_tiny.py"

# The joints come from the annotations. What is set here overrides the file and our guesses.
skeleton = dict(
    flip_pairs=[("left_ear", "right_ear")],
    sigmas=[0.08, 0.08, 0.08, 0.15],  # the base of the tail is harder to place than the head
    bones=[
        ("snout", "left_ear"),
        ("snout", "right_ear"),
        ("left_ear", "tail_base"),
        ("right_ear", "tail_base"),
    ],
)
