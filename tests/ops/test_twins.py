"""A kernel and its portable twin must be able to take each other's place at any moment."""

import pytest
import torch

from mmdet_points.ops import trials, verdicts
from tests.helpers import needs_current_torch


def small_inputs(trial, device, dtype=torch.float16):
    return [tensor.to(device) for tensor in trials._inputs(trial, trial.dtype or dtype, small=True)]


def described(results):
    results = results if isinstance(results, tuple) else [results]
    return [(result.shape, result.dtype, result.is_contiguous()) for result in results]


@pytest.mark.parametrize("kernel", trials.TRIALS)
def test_operators_keep_pytorchs_contract_and_their_twins_layout(kernel, triton_device):
    def checked(portable):
        def run(*arguments):
            operator = trials.twin(portable)
            torch.library.opcheck(
                operator, arguments, test_utils=("test_schema", "test_faketensor")
            )
            results = operator(*arguments)
            assert described(results) == described(portable(*arguments))
            return results

        return run

    trial = trials.TRIALS[kernel]
    trial.run(checked, *small_inputs(trial, triton_device))


@needs_current_torch
@pytest.mark.parametrize("kernel", trials.TRIALS)
def test_portable_operators_never_read_a_value(kernel):
    """A meta tensor has none. What runs on one neither waits for a GPU nor breaks a capture."""
    trial = trials.TRIALS[kernel]
    trial.run(lambda portable: portable, *small_inputs(trial, "meta"))


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, pytest.param(torch.float16, marks=needs_current_torch)]
)
def test_portable_operators_agree_with_float64(dtype):
    rows = verdicts.check_portable("cpu", dtype, small=True)
    assert [row.name for row in rows] == list(trials.TRIALS)
    for row in rows:
        assert row.error <= row.tolerance and not row.faulty, row
        assert row.portable_ms is not None and row.kernel_ms is None and not row.used


@pytest.mark.parametrize("small", [True, False])
def test_no_near_tie_can_reorder_the_picks_in_the_trial_of_soft_nms(small):
    """A GPU's exponential is a few bits off a CPU's, and that must not count as disagreement."""
    trial = trials.TRIALS["soft_nms"]
    results = trial.run(lambda portable: portable, *trials._inputs(trial, torch.float32, small))
    for scores in results[1::2]:
        assert (scores[:, :-1] - scores[:, 1:]).min() > 1e-5
