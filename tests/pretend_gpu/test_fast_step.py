"""The replayed step beside plain autograd, when all goes well and when it does not."""

import copy

import pytest
import torch
from mmengine.optim import build_optim_wrapper

from mmdet_points.engine import fast_step
from mmdet_points.engine.buckets import EveryShape
from mmdet_points.engine.fast_step import SIGHTINGS, Compilation, FastStep
from tests.helpers import assert_close, build_model, load_config, logged, make_batch, random_boxes
from tests.pretend_gpu import graphs, kernels, on_a_pretend_gpu

BATCHES = 2 * SIGHTINGS + 2


def batch(step, images=2):
    """Two shapes take turns, with new pixels and objects."""
    torch.manual_seed(step)
    shape = 64, 64 + 32 * (step % 2)
    data = make_batch(*((shape, random_boxes(3, 50)) for _ in range(images)))
    return dict(data, inputs=[image.random_(256) for image in data["inputs"]])


def trained(name="reppoints_tiny.py", fast=True, between=None, images=2, **options):
    """The model after some steps of SGD, how far they moved it, and what was logged."""
    cfg = load_config(name, **options)
    cfg.optim_wrapper.optimizer = dict(type="SGD", lr=1e-5, momentum=0.9, weight_decay=0.1)
    model = build_model(cfg).cuda().train()
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    wrapper.initialize_count_status(model, 0, BATCHES)
    model.fast_step = FastStep(model, loss_scaler=wrapper.loss_scaler) if fast else None
    start = {name: values.cpu().clone() for name, values in model.state_dict().items()}
    with logged() as lines:
        for step in range(BATCHES):
            if between:
                between(model, step)
            model.train_step(batch(step, images), wrapper)
    return model, {n: values.cpu() - start[n] for n, values in model.state_dict().items()}, lines


def assert_same_moves(actual, expected, tolerance=1e-3):
    for kind in ("weight", "running_mean", "num_batches_tracked"):
        ours, theirs = (
            torch.cat([v.flatten() for n, v in moves.items() if n.endswith(kind)])
            for moves in (actual, expected)
        )
        assert_close(ours, theirs, tolerance, kind)
    assert [n for n in actual if actual[n].any()] == [n for n in expected if expected[n].any()]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optim_wrapper.accumulative_counts": 3},
        {"model.backbone.with_cp": True},
        {"model.backbone.frozen_stages": 1},
    ],
    ids=str,
)
@on_a_pretend_gpu
def test_replays_train_as_plain_autograd_does(card, options):
    _, moves, lines = trained(**options)
    assert not lines and card.counts["captures"] == 2
    assert_same_moves(moves, trained(fast=False, **options)[1])


@pytest.mark.parametrize("card", [75], indirect=True)
@on_a_pretend_gpu
def test_replays_follow_the_loss_scale_from_an_overflow_down(card):
    scales = []

    def run(fast):
        def note_the_scale(model, step):
            scales.extend([model.fast_step.loss_scaler.get_scale()] if fast else [])

        large_loss = {"model.precision": "auto", "model.bbox_head.loss_cls.loss_weight": 3000}
        return trained(fast=fast, between=note_the_scale, **large_loss)

    (_, moves, lines), (_, expected, _) = run(True), run(False)
    assert scales[0] > scales[-1] == scales[-2] and card.counts["replays"] and not lines
    assert_same_moves(moves, expected, 0.02)


@on_a_pretend_gpu
def test_what_a_hook_changes_takes_effect(card):
    def change(model, step):
        model.bbox_head.loss_cls.loss_weight = 0.1 if step >= BATCHES - 2 else 3.0
        model.neck.requires_grad_(step != BATCHES - 1)

    assert_same_moves(trained(between=change)[1], trained(fast=False, between=change)[1])
    assert card.counts["replays"]


@on_a_pretend_gpu
def test_a_weight_that_no_loss_reads_does_not_decay(card):
    model = build_model(load_config("reppoints_tiny.py")).cuda().train()
    model.spare = torch.nn.Parameter(torch.ones(3, device="cuda"))
    model.fast_step = FastStep(model)
    for _ in range(SIGHTINGS + 1):
        losses = model(**model.data_preprocessor(batch(0), True), mode="loss")
        model.parse_losses(losses)[0].backward()
    assert card.counts["replays"] and model.spare.grad is None


def refuse(*_, **__):
    raise RuntimeError("CUDA error: operation failed due to a previous error during capture")


def run_out_of_memory(*_):
    raise torch.cuda.OutOfMemoryError("CUDA out of memory")


BAD_CAPTURES = {
    "fails": (graphs.Graph, "record", refuse, "previous error during capture"),
    "out of memory": (graphs.Graph, "record", run_out_of_memory, "out of memory"),
    "disagrees": (graphs.Graph, "replay", lambda _: None, "differ from the plain ones"),
    "too large": (torch.cuda, "memory_reserved", lambda: 1e12, "too little"),
}


@pytest.mark.parametrize("case", BAD_CAPTURES)
@on_a_pretend_gpu
def test_a_bad_capture_costs_one_line_and_no_memory(card, case, monkeypatch):
    owner, name, fault, cause = BAD_CAPTURES[case]
    monkeypatch.setattr(owner, name, fault)
    _, moves, (line,) = trained()
    assert line.startswith("Not replaying the step") and cause in line
    assert not card.pools
    assert_same_moves(moves, trained(fast=False)[1])


@on_a_pretend_gpu
def test_a_step_that_waits_is_never_captured(card):
    def read_a_value(model, step):
        if step == 0:
            model.neck.register_forward_hook(lambda _, __, maps: print(maps[0].sum().item()))

    *_, (line,) = trained(between=read_a_value)
    assert "makes the host wait" in line and not card.counts["captures"]


def fail_to_build(*_):
    raise RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize("fault", ["wrong", "does not build"])
@on_a_pretend_gpu
def test_a_bad_kernel_costs_one_line(card, fault, monkeypatch):
    _, expected, _ = trained(fast=False)
    kernels.install()  # which forgets the verdicts
    right = kernels.STAND_INS["deform_linear"]
    bad = (lambda *args: 1.1 * right(*args)) if fault == "wrong" else fail_to_build
    monkeypatch.setitem(kernels.STAND_INS, "deform_linear", bad)
    _, moves, (line,) = trained()
    assert "Triton kernel of deform_linear" in line and card.counts["replays"]
    assert_same_moves(moves, expected)


@on_a_pretend_gpu
def test_parts_add_up_to_the_batch(card):
    """With as many objects in each image, and no statistics of the batch."""

    def gradients():
        model.zero_grad()
        torch.manual_seed(0)
        losses = model(**model.data_preprocessor(data, True), mode="loss")
        model.parse_losses(losses)[0].backward()
        return torch.cat([weight.grad.cpu().flatten() for weight in model.parameters()])

    data = make_batch(*[((192, 192), [[8, 8, 40, 40], [90, 100, 150, 180]])] * 5)
    cfg = load_config("centernet_tiny.py")
    model = build_model(cfg).cuda().train()
    for layer in model.modules():
        layer.training &= not isinstance(layer, torch.nn.BatchNorm2d)
    expected = gradients()
    model.fast_step, card.memory = FastStep(model), int(0.7 * card.peak)
    assert_close(gradients(), expected, 1e-4)
    assert model.fast_step.most_images in (2, 3)  # parts of unequal sizes


@on_a_pretend_gpu
def test_a_backward_pass_that_runs_out_of_memory_leaves_nothing_behind(card):
    def fail_the_second_time(outputs, truth):
        used.append(card.used)
        if len(used) == 2:
            outputs.logits.register_hook(run_out_of_memory)
        return losses(outputs, truth)

    model, used = build_model(load_config("reppoints_tiny.py")).cuda().train(), []
    losses, model.bbox_head.losses = model.bbox_head.losses, fail_the_second_time
    model.fast_step = FastStep(model)
    for _ in range(2):
        model(**model.data_preprocessor(batch(0, images=8), True), mode="loss")
    assert model.fast_step.most_images == 4 and used[2] < used[0]


@on_a_pretend_gpu
def test_graphs_make_way_before_a_batch_is_split(card):
    def tighten(model, step):
        if step == BATCHES - 1:
            model.fast_step.graphs.graphs.popitem()  # as if this shape were new
            model.fast_step.graphs.seen.clear()
            card.memory = card.reserved + next(iter(card.pools)).size // 2

    model, _, (line,) = trained(between=tighten, images=8)
    assert line == "Not replaying the step: the GPU ran out of memory."
    assert model.fast_step.most_images is None and not card.pools


@pytest.mark.parametrize("given_up", ["replaying", "compiling"])
@on_a_pretend_gpu
def test_a_compiled_step_that_fails_later_frees_its_graphs(card, given_up, monkeypatch):
    fault, faults = run_out_of_memory if given_up == "replaying" else refuse, []

    def compiled(function, **_):
        return lambda *inputs: faults.pop()() if faults else function(*inputs)

    def compile_and_then_fail(model, step):
        if step == 0:
            model.fast_step.compilation = Compilation(model, EveryShape())
        if step == BATCHES - 1:
            assert card.pools
            held = model.fast_step.graphs.graphs
            del held[next(iter(held))]  # as if this shape were new
            model.fast_step.graphs.seen.clear()
            faults.append(fault)

    monkeypatch.setattr(torch, "compile", compiled)
    monkeypatch.setattr(fast_step, "SIGHTINGS", 2)
    _, moves, lines = trained(between=compile_and_then_fail)
    (line,) = (line for line in lines if line.startswith("Not"))
    assert line.startswith(f"Not {given_up}") and not card.pools
    assert_same_moves(moves, trained(fast=False)[1])


@on_a_pretend_gpu
def test_a_copy_trains_its_own_weights(card):
    model = trained()[0]
    twin = copy.deepcopy(model)
    twin.parse_losses(twin(**twin.data_preprocessor(batch(0), True), mode="loss"))[0].backward()
    assert all(weight.grad is not None for weight in twin.parameters())
    assert all(weight.grad is None for weight in model.parameters())
