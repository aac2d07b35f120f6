"""How other code names the weights of our models. Each table is a list of rewrites, applied in
turn."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

Rule = tuple[str, str | Callable[[re.Match[str]], str]]
DEAD = "(never used)"

_CORNERS = dict(tl="top_left", br="bottom_right", ct="center")
_DIRECTIONS = dict(tl=("top", "left"), br=("bottom", "right"), ct=("columns", "rows"))
_BRANCHES = dict(
    hm="heatmap",
    wh="wh",
    reg="offset",
    hps="joints",
    hm_hp="joint_heatmap",
    hp_offset="joint_offset",
    dep="depth",
    dim="dimensions",
    rot="orientation",
)
_BRANCH = f"({'|'.join(_BRANCHES)})"


def _keypoint_rules(parts: dict[str, str], pool: str, blocks: dict[str, str]) -> list[Rule]:
    """For `<corner>_<part>.<stack>.`. In `blocks`, {0} and {1} are the corner's two directions."""

    def owner(match: re.Match[str]) -> str:
        return f"bbox_head.stacks.{match[3]}.{_CORNERS[match[1]]}"

    return [
        (
            rf"^(?:bbox_head\.)?(tl|br|ct)_({pool})\.(\d)\.({'|'.join(blocks)})\.",
            lambda m: f"{owner(m)}.pooling.{blocks[m[4]].format(*_DIRECTIONS[m[1]])}.",
        ),
        (
            rf"^(?:bbox_head\.)?(tl|br|ct)_({'|'.join(parts)})\.(\d)\.([01])\.(conv\.)?",
            lambda m: f"{owner(m)}.{parts[m[2]]}_head.{2 * int(m[4])}.",
        ),
    ]


_HOURGLASS: list[Rule] = [
    (r"^pre\.0\.", "backbone.stem.0."),
    (r"^pre\.1\.", "backbone.stem.1.0."),
    (r"^kps\.", "backbone.hourglass_modules."),
    (r"^cnvs\.", "backbone.out_convs."),
    (r"^inters\.", "backbone.inters."),
    (
        r"^(inters_|cnvs_)\.(\d)\.([01])\.",
        lambda m: "backbone.{}.{}.{}.".format(
            "conv1x1s" if m[1] == "inters_" else "remap_convs", m[2], ("conv", "bn")[int(m[3])]
        ),
    ),
    (r"^(backbone\..*)\.skip\.", r"\1.downsample."),
]
_OBJECTS_AS_POINTS: list[Rule] = [
    *_HOURGLASS,
    (r"conv_offset_mask", "conv_offset"),
    # The hourglass's two stacks, and then the single one of the other backbones.
    (
        rf"^{_BRANCH}\.0\.([01])\.(conv\.)?",
        lambda m: f"bbox_head.earlier_stacks.0.{_BRANCHES[m[1]]}_head.{2 * int(m[2])}.",
    ),
    (
        rf"^{_BRANCH}\.1\.([01])\.(conv\.)?",
        lambda m: f"bbox_head.{_BRANCHES[m[1]]}_head.{2 * int(m[2])}.",
    ),
    (rf"^{_BRANCH}\.", lambda m: f"bbox_head.{_BRANCHES[m[1]]}_head."),
    (r"^base\.(fc|level[34]\.project)\..*", DEAD),
    (r"^base\.", "backbone."),
    (r"^dla_up\.ida_", "dla_up."),
    (
        r"^(dla_up\.\d|ida_up)\.(proj|node|up)_(\d)\.",
        lambda m: f"neck.{m[1]}.{int(m[3]) - 1}.{m[2]}.",
    ),
    (r"\.actf\.0\.", ".bn."),
    (r"^(conv1|bn1|layer\d)\.", r"backbone.\1."),
    (
        r"^deconv_layers\.(\d+)\.",
        lambda m: f"neck.deconv_layers.{int(m[1]) // 3}.{'bn' if int(m[1]) % 3 else 'conv'}.",
    ),
]
_TRIPLETS: list[Rule] = [
    *_HOURGLASS,
    *_keypoint_rules(
        dict(heats="heatmap", regrs="offset", tags="embedding"),
        "cnvs",
        dict(
            p1_conv1="before.{0}",
            p2_conv1="before.{1}",
            look_conv1="look.{0}",
            look_conv2="look.{1}",
            P1_look_conv="between.{0}",
            P2_look_conv="between.{1}",
            p_conv1="after.conv",
            p_bn1="after.bn",
            conv1="skip.conv",
            bn1="skip.bn",
            conv2="out",
        ),
    ),
]
_STOCK = _keypoint_rules(
    dict(heat="heatmap", off="offset", emb="embedding"),
    "pool",
    dict(
        direction1_conv="before.{0}",
        direction2_conv="before.{1}",
        aftpool_conv="after",
        conv1="skip",
        conv2="out",
    ),
)


class Origin(NamedTuple):
    name: str
    rules: list[Rule]

    def rename(self, key: str) -> str:
        for pattern, replacement in self.rules:
            key = re.sub(pattern, replacement, key)
        return key


STOCK = Origin("mmdet", _STOCK)


def origin_of(keys: Iterable[str]) -> Origin:
    first_parts = {key.partition(".")[0] for key in keys}
    if "hm" in first_parts:
        return Origin("the authors of Objects as Points", _OBJECTS_AS_POINTS)
    return (
        Origin("the authors of Keypoint Triplets", _TRIPLETS)
        if "tl_heats" in first_parts
        else STOCK
    )
