"""Kernels stand trial with their real values, on small inputs and with made-up times."""

import contextlib
import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import torchvision
from torch._subclasses import FakeTensorMode
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from mmdet_points.ops import backend, corner_pool, deform_conv2d, trials, verdict_cache, verdicts
from tests.helpers import DEVICE, assert_close, logged, run_python


@pytest.fixture
def court(triton_device, monkeypatch):
    """Holds the times to report, and collects the trials that are held and the lines logged."""
    state, measure = SimpleNamespace(times=[1.0, 2.0], held=[]), trials.measure

    def measure_small(trial, device, dtype, small):
        state.held.append(trial)
        return measure(trial, device, dtype, True)

    monkeypatch.setattr(trials, "measure", measure_small)
    monkeypatch.setattr(trials, "milliseconds", lambda *_: state.times)
    with logged() as state.lines:
        yield state


@pytest.fixture
def rig(monkeypatch):
    """Puts a function between an operator and its results. Gives a list of the calls."""

    def rig(name, change=lambda results, *_: results):
        twin, calls = trials.twin, []

        def rigged(*arguments):
            calls.append(name)
            return change(getattr(torch.ops.mmdet_points, name)(*arguments), *arguments)

        monkeypatch.setattr(trials, "twin", lambda f: rigged if f.__name__ == name else twin(f))
        return calls

    return rig


def failing(error, unless=lambda *_: False):
    def change(results, *arguments):
        if not unless(*arguments):
            raise error
        return results

    return change


def assert_right_results(convolve=deform_conv2d):
    shapes = (1, 4, 4, 5), (1, 18, 2, 3), (3, 4, 3, 3)
    leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    actual = convolve(*(leaf.to(DEVICE) for leaf in leaves)).cpu()
    expected = torchvision.ops.deform_conv2d(*leaves)
    gradients = (torch.autograd.grad(y.square().sum(), leaves) for y in (actual, expected))
    for pair in ((actual, expected), *zip(*gradients, strict=True)):
        assert_close(*pair, 1e-5)


def approved(kernel="corner_pool", dtype=torch.float32):
    return verdicts.approves(kernel, torch.zeros(1, device=DEVICE, dtype=dtype))


def test_a_kernel_that_agrees_and_is_faster_is_tried_once_and_used(court, rig):
    calls = rig("deform_linear_backward")
    assert_right_results()
    assert_right_results()
    assert len(court.held) == 1 and len(calls) == 1 + 2 and court.lines == []


@pytest.mark.parametrize(
    ("operator", "change", "words"),
    [
        ("deform_linear", lambda y, *_: 1.01 * y, "wrong results"),
        ("deform_linear_backward", lambda g, *_: (*g[:3], torch.nan * g[3]), "wrong results"),
        ("deform_linear", failing(RuntimeError("source\n^\nno C compiler")), "no C compiler"),
    ],
    ids=["wrong_values", "wrong_gradient", "no_build"],
)
def test_a_faulty_kernel_costs_one_line(court, rig, operator, change, words):
    calls = rig(operator, change)
    assert_right_results()
    assert_right_results()
    (line,) = court.lines
    assert "deform_linear" in line and words in line and "\n" not in line
    assert len(calls) == 1


def test_a_slower_kernel_is_dropped_in_silence(court, rig):
    court.times, calls = [2.0, 1.0], rig("deform_linear")
    assert_right_results()
    assert len(calls) == 1 and court.lines == []


def test_a_failed_trial_frees_its_tensors(court, rig):
    held = []

    def fail(result, table, *_):
        held.extend(map(weakref.ref, (result, table)))
        raise RuntimeError("no C compiler")

    rig("deform_linear", fail)
    assert not approved("deform_linear")
    gc.collect()
    assert [reference() for reference in held] == [None, None]


def is_in_the_trial(*arguments):
    return arguments[0].shape[1] == 32


@pytest.mark.parametrize("operator", ["deform_linear", "deform_linear_backward"])
def test_a_later_failure_to_build_costs_one_line(court, rig, operator):
    calls = rig(operator, failing(RuntimeError("out of registers"), unless=is_in_the_trial))
    assert_right_results()
    assert_right_results()
    (line,) = court.lines
    assert "out of registers" in line and len(calls) == 2


def test_running_out_of_memory_in_real_use_is_the_callers_business(court, rig):
    error = torch.cuda.OutOfMemoryError("full")
    rig("deform_linear", failing(error, unless=is_in_the_trial))
    with pytest.raises(torch.cuda.OutOfMemoryError) as caught:
        assert_right_results()
    assert caught.value is error and approved("deform_linear") and court.lines == []


def test_a_trial_that_runs_out_of_memory_is_held_again(court, rig):
    has_room = []
    rig("deform_linear", failing(torch.cuda.OutOfMemoryError("full"), unless=lambda *_: has_room))
    with pytest.raises(torch.cuda.OutOfMemoryError):
        assert_right_results()
    has_room.append(True)
    assert_right_results()
    assert approved("deform_linear") and court.lines == []


def test_wrong_arguments_are_not_held_against_the_kernel(court):
    with pytest.raises(IndexError):
        verdicts.call("corner_pool", trials.running_max, torch.zeros(2, device=DEVICE), 5, False)
    assert approved() and court.lines == []


@pytest.mark.parametrize("times", [[1.0, 2.0], [2.0, 1.0]])
def test_a_verdict_is_read_back_from_disk(court, times):
    court.times = times
    first = approved()
    verdicts._approved.clear()
    court.times = times[::-1]
    assert approved() == first == (times[0] < times[1]) and len(court.held) == 1


def test_a_disagreement_is_remembered_but_a_failure_is_not(court, rig):
    rig("running_max_backward", lambda grad, *_: -grad)
    rig("deform_linear", failing(RuntimeError("no C compiler")))
    for _ in range(2):
        assert not approved("corner_pool") and not approved("deform_linear")
        verdicts._approved.clear()
    names = ["corner_pool", "deform_linear", "deform_linear"]
    assert court.held == [trials.TRIALS[name] for name in names] and len(court.lines) == 4


@pytest.mark.parametrize("change", ["torch", "triton", "source", "dtype"])
def test_a_verdict_does_not_outlive_its_circumstances(court, change, monkeypatch, tmp_path):
    assert approved()
    verdicts._approved.clear()
    if change == "source":
        monkeypatch.setattr(verdict_cache, "__file__", str(tmp_path / "verdict_cache.py"))
    elif change != "dtype":
        monkeypatch.setattr(f"{change}.__version__", type(torch.__version__)("99.0.0"))
    assert approved(dtype=torch.float16 if change == "dtype" else torch.float32)
    assert len(court.held) == 2


def test_each_kind_of_card_has_its_own_verdict(court, monkeypatch):
    def on_card(name, capability):
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        return "corner_pool", torch.device("cuda", 0), torch.float16

    verdict_cache.save(*on_card("T4", (7, 5)), trials.Measurement(0, 1, 2))
    assert verdict_cache.load(*on_card("T4", (7, 5))) == (0, 1, 2)
    assert verdict_cache.load(*on_card("RTX 2060", (7, 5))) is None
    assert verdict_cache.load(*on_card("T4", (8, 6))) is None


@pytest.mark.parametrize(
    "content", [b"", b"\xff\x00", b"[1]", b'{"error": null, "kernel_ms": 1, "portable_ms": 2}']
)
def test_a_corrupt_verdict_is_replaced(court, cache_folder, content):
    assert approved()
    (path,) = (cache_folder / "kernels").iterdir()
    path.write_bytes(content)
    verdicts._approved.clear()
    assert approved() and len(court.held) == 2 and court.lines == []
    assert json.loads(path.read_text())["kernel_ms"] == 1


def test_an_unwritable_cache_is_harmless(court, cache_folder):
    cache_folder.write_text("A file stands where the folder should be.")
    assert approved() and court.lines == []


def test_threads_share_one_trial_and_one_line(court, rig):
    rig("running_max_backward", lambda grad, *_: -grad)
    with ThreadPoolExecutor(8) as threads:
        assert not any(threads.map(lambda _: approved(), range(8)))
    assert len(court.held) == len(court.lines) == 1


@pytest.mark.parametrize(
    "mode",
    [
        contextlib.nullcontext,
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast(DEVICE, torch.bfloat16),
        lambda: torch.device("meta"),
        BaseTorchFunctionMode,
        lambda: FlopCounterMode(display=False),
    ],
    ids=["plain", "no_grad", "inference", "autocast", "device", "function_mode", "dispatch_mode"],
)
def test_a_trial_works_in_any_mode_and_draws_no_global_random_number(court, mode):
    state = torch.get_rng_state()
    with mode():
        assert approved("deform_linear") and approved("soft_nms"), court.lines
    assert torch.get_rng_state().equal(state)


def test_a_trial_works_inside_activation_checkpointing(court):
    assert_right_results(lambda *leaves: checkpoint(deform_conv2d, *leaves, use_reentrant=False))
    assert approved("deform_linear")


def test_no_trial_is_held_without_values_or_where_results_must_repeat(court):
    with FakeTensorMode():
        assert not approved()
    torch.use_deterministic_algorithms(True)
    try:
        assert not approved()
    finally:
        torch.use_deterministic_algorithms(False)
    assert court.held == [] and approved()


@pytest.mark.parametrize("times", [[1.0, 2.0], [2.0, 1.0], None], ids=["used", "slower", "untried"])
def test_a_compiled_graph_follows_the_verdict(court, times):
    def layers(input, offset, weight):
        return corner_pool(deform_conv2d(input, offset, weight), "top")

    def keep(graph, _):
        code.append(graph.print_readable(print_output=False))
        return graph

    shapes, code = ((1, 4, 4, 5), (1, 18, 2, 3), (3, 4, 3, 3)), []
    leaves = [torch.randn(shape, device=DEVICE, requires_grad=True) for shape in shapes]
    if times:
        court.times = times
        layers(*leaves)
    torch._dynamo.reset()
    compiled = torch.compile(layers, fullgraph=True, backend=keep)
    compiled(*leaves).sum().backward()
    approved("soft_nms")  # The verdict on another kernel is no reason to compile again.
    compiled(*leaves)
    assert len(code) == 1
    for operator in ("deform_linear_backward", "running_max_backward"):
        assert (f"ops.mmdet_points.{operator}" in code[0]) == (times == [1.0, 2.0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_kernel_passes_a_check_with_small_inputs(court, cache_folder, dtype):
    rows = verdicts.check_kernels(DEVICE, dtype, small=True)
    assert [row.name for row in rows] == list(trials.TRIALS)
    for row in rows:
        assert row.used and row.error <= row.tolerance and row.kernel_ms == 1, row
    assert not cache_folder.exists() and not verdicts._approved


def test_a_full_check_replaces_earlier_verdicts(court):
    assert approved()
    court.times = [2.0, 1.0]
    assert not any(row.used or row.faulty for row in verdicts.check_kernels(DEVICE, torch.float32))
    assert not approved()
    verdicts._approved.clear()
    assert not approved() and len(court.held) == 1 + len(trials.TRIALS)


def test_a_cpu_has_rows_that_say_why_nothing_was_tried():
    for row in verdicts.check_kernels("cpu", torch.bfloat16):
        assert not row.used and not row.faulty and "CUDA" in row.reason and row.error is None


@pytest.mark.skipif(bool(backend.TRITON_OBSTACLE), reason=str(backend.TRITON_OBSTACLE))
def test_a_triton_that_fails_to_load_leaves_the_portable_operators(tmp_path):
    (tmp_path / "triton.py").write_text("raise ImportError('libtriton.so is damaged')")
    script = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import mmdet_points.ops, torch
print(mmdet_points.ops.backend.TRITON_OBSTACLE)
print(mmdet_points.ops.corner_pool(torch.eye(2)[None, None], "top").sum().item())
"""
    assert run_python("-c", script).splitlines()[-2:] == [
        "Triton fails to load (ImportError: libtriton.so is damaged)",
        "3.0",
    ]
