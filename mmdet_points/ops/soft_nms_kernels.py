"""The Triton kernel of soft-NMS. One program makes all the picks of one image."""

import triton
import triton.language as tl


@triton.jit
def _factors(planes, plane, pick, others, live, threshold, sigma, linear, gaussian):
    x1 = tl.maximum(tl.load(planes + pick), tl.load(planes + others, mask=live, other=0.0))
    planes += plane
    y1 = tl.maximum(tl.load(planes + pick), tl.load(planes + others, mask=live, other=0.0))
    planes += plane
    x2 = tl.minimum(tl.load(planes + pick), tl.load(planes + others, mask=live, other=0.0))
    planes += plane
    y2 = tl.minimum(tl.load(planes + pick), tl.load(planes + others, mask=live, other=0.0))
    planes += plane
    areas = tl.load(planes + pick) + tl.load(planes + others, mask=live, other=0.0)
    planes += plane
    is_rival = tl.load(planes + pick) == tl.load(planes + others, mask=live, other=0.0)
    overlap = tl.maximum(x2 - x1, 0.0) * tl.maximum(y2 - y1, 0.0)
    iou = tl.div_rn(overlap, tl.maximum(areas - overlap, 1e-20))  # exact, even at the threshold
    if gaussian != 0:
        factors = tl.exp(-iou * iou / sigma)
    else:
        factors = tl.where(iou >= threshold, (1 - iou) * linear, 1.0)
    return tl.where(is_rival, factors, 1.0)


# One build serves all sizes and methods, so the one that stood trial is the one that runs.
@triton.jit(do_not_specialize=["plane", "count", "picks", "linear", "gaussian"])
def pick(
    planes,
    scores,
    kept,
    kept_scores,
    plane,
    count,
    picks,
    threshold,
    sigma,
    min_score,
    linear,
    gaussian,
    BLOCK: tl.constexpr,
):
    """Each pass lowers the scores by the last pick, and finds the next. It overwrites `scores`."""
    image = tl.program_id(0).to(tl.int64)
    planes, scores = planes + image * count, scores + image * count
    turn, last = 0, -1
    while turn < picks:
        best = tl.full((BLOCK,), float("-inf"), tl.float32)
        best_index = tl.zeros((BLOCK,), tl.int32)
        for start in range(0, count, BLOCK):
            index = start + tl.arange(0, BLOCK)
            live = index < count
            score = tl.load(scores + index, mask=live, other=float("-inf"))
            if last >= 0:
                factors = _factors(
                    planes, plane, last, index, live, threshold, sigma, linear, gaussian
                )
                score *= tl.where(score > float("-inf"), factors, 1.0)
                score = tl.where((score >= min_score) & (index != last), score, float("-inf"))
                tl.store(scores + index, score, mask=live)
            best_index = tl.where(score > best, index, best_index)
            best = tl.maximum(score, best)
        top = tl.max(best)
        last = tl.min(tl.where(best == top, best_index, count))
        is_found = top > float("-inf")
        tl.store(kept + image * picks + turn, last, mask=is_found)
        tl.store(kept_scores + image * picks + turn, top, mask=is_found)
        turn = tl.where(is_found, turn + 1, picks)
        tl.debug_barrier()
