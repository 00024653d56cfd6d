"""Whose training defaults a task gets."""

import pytest

from worldbatch.core.env import BatchEnv
from worldbatch.core.registry import Task


class Tuned(BatchEnv):
    training = {"gamma": 0.1}  # noqa: RUF012

    @classmethod
    def training_for(cls, options):
        return {"gamma": 0.2}


class Heir(Tuned):
    pass


class Retuned(Tuned):
    training = {"gamma": 0.3}  # noqa: RUF012


class HeirOfRetuned(Retuned):
    pass


class RetunedByOptions(Retuned):
    @classmethod
    def training_for(cls, options):
        return {"gamma": 0.4}


@pytest.mark.parametrize(
    ("env", "gamma"),
    [(Tuned, 0.2), (Heir, 0.2), (Retuned, 0.3), (HeirOfRetuned, 0.3), (RetunedByOptions, 0.4)],
)
def test_an_inherited_training_for_leaves_a_subclass_its_own_defaults(env, gamma):
    assert Task("task", env, None).training_for(None)["gamma"] == gamma


def test_defaults_that_came_with_the_registration_stay():
    assert Task("task", Tuned, {"gamma": 0.5}).training_for(None)["gamma"] == 0.5
