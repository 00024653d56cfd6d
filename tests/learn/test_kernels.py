import dataclasses

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.learn.toys import part
from worldbatch.learn.pytorch.kernels import max_pool_slots, max_pool_slots_unfused
from worldbatch.learn.pytorch.normaliser import Normaliser, RunningMeanStd


def encoder(features, channels, kind="slots"):
    moments = RunningMeanStd(part("things", features + (kind == "choices"), kind, (1,)))
    moments.mean.normal_()
    moments.scale.uniform_(0.5, 6)
    return moments, torch.nn.Linear(features, channels)


@settings(max_examples=60, deadline=None)
@given(
    rows=st.integers(0, 9),
    features=st.integers(1, 35),
    slots=st.integers(0, 21),
    channels=st.integers(1, 70),
    kind=st.sampled_from(["slots", "choices"]),
    filled=st.sampled_from([0, 0.3, 1]),
    is_interleaved=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_the_fused_kernels_match_plain_torch(
    rows, features, slots, channels, kind, filled, is_interleaved, seed
):
    torch.manual_seed(seed)
    moments, linear = encoder(features, channels, kind)
    values = torch.randn(rows, features + (kind == "choices"), slots)
    values *= (torch.rand(rows, 1, slots) < filled) * (torch.rand(values.shape) < 0.8)
    things = dataclasses.replace(moments.part, extent=(slots,), interleaved=is_interleaved)
    columns = (values.mT if is_interleaved else values).flatten(1)
    values = things.shaped(torch.nn.functional.pad(columns, (3, 2), value=9)[:, 3:-2])
    upstream, results = torch.randn(rows, channels), []
    for function in max_pool_slots, max_pool_slots_unfused:
        pooled = function(values, moments, linear)
        results.append([pooled, *torch.autograd.grad(pooled, [*linear.parameters()], upstream)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        assert torch.equal(max_pool_slots(values, moments, linear), results[0][0])


@pytest.mark.parametrize("function", [max_pool_slots, max_pool_slots_unfused])
def test_empty_slots_never_win_however_large_the_bias(function):
    moments, linear = encoder(features=3, channels=8)
    linear.bias.data.fill_(50)
    few, many = torch.randn(4, 3, 2), torch.zeros(4, 3, 9)
    many[:, :, [7, 2]] = few
    torch.testing.assert_close(function(many, moments, linear), function(few, moments, linear))
    assert not function(torch.zeros(1, 3, 9), moments, linear).any()


def test_moments_are_those_of_the_filled_slots_over_all_batches():
    normaliser = Normaliser([part("things", 2, "slots", (5,))])
    filled = torch.rand(60, 5) < 0.5
    values = (torch.randn(60, 2, 5) * 3 + 7) * filled[:, None]
    for batch in values.split(25):
        normaliser.update({"things": batch}, all_reduce=lambda sums: sums)
    standard = normaliser({"things": values}).view(60, 2, 5).mT
    torch.testing.assert_close(standard[filled].mean(0), torch.zeros(2), atol=1e-5, rtol=0)
    torch.testing.assert_close(standard[filled].std(0, correction=0), torch.ones(2))
    assert not standard[~filled].any()


def test_standardised_rows_keep_the_order_of_an_interleaved_part():
    things = dataclasses.replace(part("things", 2, "slots", (3,)), interleaved=True)
    rows = torch.arange(1.0, 7)[None]
    assert torch.equal(Normaliser([things], ["things"])({"things": things.shaped(rows)}), rows)
