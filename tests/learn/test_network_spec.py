import pytest

import worldbatch as wb
from tests.learn import toys
from worldbatch.learn.network_spec import NetworkSpec
from worldbatch.learn.pytorch.networks import build_agent
from worldbatch.learn.signature import EnvSignature


@pytest.mark.parametrize("toy", [toys.TwoHeads, toys.Slots, toys.Raster, toys.Listed, toys.Secret])
@pytest.mark.parametrize(
    "settings", [{}, {"hidden": ()}, {"recurrent": 5, "separate_critic": False}]
)
def test_the_spec_counts_the_parameters_that_the_network_has(toy, settings):
    signature, config = EnvSignature.of(toy()), wb.TrainConfig(**settings)
    built = sum(each.numel() for each in build_agent(signature, config, None).parameters())
    assert NetworkSpec.of(signature.layout, signature.actions, config).num_parameters == built
