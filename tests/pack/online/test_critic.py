"""The shipped critics, against the episodes that their scores play."""

import numpy as np
import pytest

import worldbatch as wb
from worldbatch.pack import PackOptions
from worldbatch.pack.online.critic import shipped_critic
from worldbatch.pack.online.grid import PlannerPolicy


@pytest.mark.parametrize("items", ["rs", "cut2"])
def test_a_critic_foretells_what_its_score_will_still_pack(items):
    env = wb.make("pack", items=items, rotation=True, num_envs=64, autoreset_mode="disabled")
    critic, policy, (obs, info) = shipped_critic(env.options), PlannerPolicy(env, 0), env.reset()
    final, foretold = np.zeros(64), []
    while info["active"].any():
        rows = np.flatnonzero(info["active"])
        parts = env.layout.split(obs[rows])
        counts = parts["placements"].any(axis=1).sum(axis=1)
        shares = critic.share_to_come(parts["placements"][:, :-1], counts, parts["summary"])
        foretold += zip(rows, final[rows], shares, strict=True)
        obs, *_, info = env.step(policy(obs, info))
        final = np.maximum(final, info["utilisation"])
    rows, packed, shares = np.transpose(foretold)
    to_come = final[rows.astype(int)] - packed
    assert shares.mean() == pytest.approx(to_come.mean(), abs=0.04)
    assert np.corrcoef(shares, to_come)[0, 1] > 0.85


@pytest.mark.parametrize(
    "change",
    [{"bin": (10, 10, 12)}, {"stability": "stack"}, {"rotation": "all"}, {"min_item": (1, 1, 1)}],
)
def test_no_critic_judges_a_setting_that_it_was_not_trained_in(change):
    usual = {"items": "rs", "rotation": True}
    assert shipped_critic(PackOptions(**usual))
    assert shipped_critic(PackOptions(**usual | change)) is None
