import copy
from types import SimpleNamespace

import pytest
import torch
from mmengine.hooks import LoggerHook
from mmengine.logging import MessageHub
from mmengine.optim import build_optim_wrapper
from torch._dynamo.testing import CompileCounterWithBackend

from mmdet_points.engine import CompileHook, DeferredRuntimeInfoHook
from mmdet_points.engine.buckets import EveryShape
from mmdet_points.engine.fast_step import Compilation, FastStep
from mmdet_points.errors import UserError
from mmdet_points.models.detectors import PointDetector
from tests.helpers import (
    TINY_CONFIGS,
    assert_close,
    build_model,
    load_config,
    logged,
    losses_of,
    make_batch,
    needs_current_torch,
    needs_gpu,
    random_boxes,
    run_command,
)


def crowd(count):
    return make_batch(((96, 128), random_boxes(count, 90)), ((64, 70), []))


# Another tiny config has all the branches of each of these.
PARTS_OF_OTHERS = (
    "lsnet_bbox_",
    "lsnet_segm_",
    "lsnet_pose_",
    "centernet_tiny.",
    "centernet_3d_tiny.",
)


@needs_current_torch
@pytest.mark.parametrize("name", [n for n in TINY_CONFIGS if not n.startswith(PARTS_OF_OTHERS)])
def test_the_step_is_one_graph_for_any_number_of_objects(name):
    """One graph also means that nothing in it reads a value on the host."""
    torch._dynamo.reset()
    eager, compiled = (build_model(load_config(name)) for _ in range(2))
    counter = CompileCounterWithBackend("aot_eager")
    compilation = Compilation(compiled, EveryShape(), backend=counter, fullgraph=True)
    compiled.fast_step = FastStep(compiled, compilation)
    for count in (0, 5, 70):
        batch = crowd(count)
        expected, actual = (losses_of(model, batch)["loss"] for model in (eager, compiled))
        assert_close(actual, expected, 1e-5)
        (actual + expected).backward()
    assert counter.frame_count == 1 and compilation.checked and compilation.problem is None
    for key, parameter in eager.named_parameters():
        assert_close(compiled.get_parameter(key).grad, parameter.grad, 1e-4, key)


def no_compiler(graph, inputs):
    raise RuntimeError("no compiler")


def wrong_losses(graph, inputs):
    return lambda *tensors: [1.1 * result for result in graph(*tensors)]


def wrong_gradients(graph, inputs):
    return lambda *tensors: [2 * result - result.detach() for result in graph(*tensors)]


@needs_current_torch
@pytest.mark.parametrize(
    ("compiler", "cause"),
    [(no_compiler, "no compiler"), (wrong_losses, "losses"), (wrong_gradients, "gradients")],
)
def test_a_bad_compilation_costs_one_line(compiler, cause):
    torch._dynamo.reset()
    model, batch = build_model(load_config("reppoints_tiny.py")), crowd(3)
    expected = losses_of(model, batch)
    model.fast_step = FastStep(model, Compilation(model, EveryShape(), backend=compiler))
    with logged() as lines:
        assert losses_of(model, batch) == losses_of(model, batch) == expected
    (line,) = (line for line in lines if not line.startswith("Compiling"))
    assert line.startswith("Not compiling the step") and cause in line


def test_losses_that_are_weighed_afterwards_never_get_a_wrong_gradient():
    class Weighing(PointDetector):
        def _run_forward(self, data, mode): ...

    cfg = load_config("centernet_tiny.py")
    model = build_model(cfg)
    model.fast_step = FastStep(model)
    losses = losses_of(model, crowd(3))
    (losses["loss"] - losses["loss_wh"]).backward()
    assert all(weight.grad.isnan().all() for weight in model.parameters())
    cfg.model.type = Weighing
    subclass = build_model(cfg)
    subclass.data_preprocessor._device = torch.device("cuda")
    assert "_run_forward" in CompileHook().obstacle(subclass)


@pytest.mark.parametrize("precision", ["fp32", pytest.param("fp16", marks=needs_current_torch)])
def test_the_optimiser_steps_as_stocks_does(precision):
    cfg = load_config("reppoints_tiny.py", **{"model.precision": precision})
    settings = dict(optimizer=dict(type="SGD", lr=0.1, momentum=0.9), clip_grad=dict(max_norm=0.5))
    ours, stock = build_model(cfg), build_model(cfg)
    wrappers = (
        build_optim_wrapper(ours, dict(cfg.optim_wrapper, **copy.deepcopy(settings))),
        build_optim_wrapper(stock, settings),
    )
    assert wrappers[0].loss_scaler.is_enabled() == (precision == "fp16")
    for _ in range(3):
        for model, wrapper in zip((ours, stock), wrappers, strict=True):
            wrapper.update_params(sum((p - 1).square().mean() for p in model.parameters()))
        wrappers[0].load_state_dict(wrappers[0].state_dict())
    for name, parameter in stock.named_parameters():
        assert_close(ours.get_parameter(name), parameter, 1e-5, name)


@needs_current_torch
def test_an_overflow_in_the_first_step_leaves_no_trace():
    cfg = load_config("reppoints_tiny.py", **{"model.precision": "fp16"})
    model = build_model(cfg)
    optimizer = dict(type="SGD", lr=0.5, momentum=0.9)
    wrapper = build_optim_wrapper(
        model, dict(cfg.optim_wrapper, optimizer=optimizer, clip_grad=None)
    )
    before = [parameter.clone() for parameter in model.parameters()]
    for slope in (torch.inf, 1.0):
        wrapper.update_params(slope * sum(parameter.sum() for parameter in model.parameters()))
    for parameter, start in zip(model.parameters(), before, strict=True):
        assert_close(parameter, start - 0.5, 1e-6)


def test_losses_are_fetched_only_to_be_printed():
    hub = MessageHub("deferred")
    loader = torch.utils.data.DataLoader(range(5))
    runner = SimpleNamespace(
        hooks=[LoggerHook(interval=3)], message_hub=hub, train_dataloader=loader
    )
    vars(runner).update(epoch=0, iter=0, max_epochs=1, max_iters=5, optim_wrapper=None)
    hook, batch, counts = DeferredRuntimeInfoHook(), crowd(1), []
    hook.before_train(runner)
    for step in range(5):
        hook.after_train_iter(runner, step, batch, dict(loss=torch.tensor(float(step))))
        counts.append(len(hub.get_scalar("train/loss").data[0]) if hub.log_scalars else 0)
    assert counts == [0, 0, 3, 3, 5]
    assert hub.get_scalar("train/loss").data[0].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(UserError, match="no longer finite"):  # no optimiser has skipped it
        hook.after_train_iter(runner, 4, batch, dict(loss=torch.tensor(torch.nan)))


@pytest.mark.parametrize("clip", [None, dict(max_norm=1)])
@pytest.mark.parametrize("optimizer", [dict(type="SGD", momentum=0.9), dict(type="AdamW")], ids=str)
def test_a_batch_that_is_not_finite_leaves_no_trace(optimizer, clip):
    cfg = load_config("reppoints_tiny.py")
    spared, hit = build_model(cfg), build_model(cfg)
    spoilt = crowd(3)
    spoilt["inputs"][0] = spoilt["inputs"][0] * torch.inf
    good = crowd(4)
    for model, batches in ((spared, [good] * 2), (hit, [spoilt, good] * 2)):
        settings = dict(cfg.optim_wrapper, optimizer=dict(optimizer, lr=1e-3), clip_grad=clip)
        wrapper = build_optim_wrapper(model, settings)
        wrapper.initialize_count_status(model, 0, 4)
        for batch in batches:
            model.train_step(batch, wrapper)
    for name, values in spared.state_dict().items():
        assert name.endswith("tracked") or hit.state_dict()[name].equal(values), name


@needs_gpu
@needs_current_torch
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", TINY_CONFIGS)
def test_graphed_steps_follow_eager_ones_and_never_wait(name, compiled):
    torch._dynamo.reset()
    cfg = load_config(name, **{"optim_wrapper.optimizer.lr": 1e-5})
    eager, fast = build_model(cfg).cuda(), build_model(cfg).cuda()
    fast.precision = "auto"
    wrappers = [build_optim_wrapper(model, cfg.optim_wrapper) for model in (eager, fast)]
    compilation = Compilation(fast, EveryShape()) if compiled else None
    fast.fast_step = FastStep(fast, compilation, wrappers[1].loss_scaler)
    for step, count in enumerate([5, 70] * 12):
        batch = crowd(count)
        expected = eager.train_step(batch, wrappers[0])["loss"].item()
        torch.cuda.set_sync_debug_mode("error" if step >= 22 else "default")
        try:
            actual = fast.train_step(batch, wrappers[1])["loss"]
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert actual.item() == pytest.approx(expected, rel=0.1)
    assert len(fast.fast_step.graphs.graphs) == 2 and not (compiled and compilation.problem)


@needs_gpu
@needs_current_torch
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_compiled_run_trains_and_validates(shapes, tmp_path, accumulate):
    run_command(
        *("train", "reppoints_tiny.py", "--data", shapes, "--work-dir", tmp_path),
        *("--epochs", 6, "--batch-size", 3, "--cfg-options", "custom_hooks.0.payback_steps=10"),
        f"optim_wrapper.accumulative_counts={accumulate}",
    )
    log = next(tmp_path.glob("*/*.log")).read_text()
    assert "Compiling the step" in log and " - Not " not in log
    assert (tmp_path / "best.pth").exists()
