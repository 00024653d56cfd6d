"""A task's tables join the engine's with those of episodes."""

import inspect
from collections import Counter

import pytest

from worldbatch.rigid.legged.tables import Model, State


@pytest.mark.parametrize("table", [Model, State])
def test_no_field_is_declared_by_two_bases(table):
    declared = Counter(name for base in table.__mro__ for name in inspect.get_annotations(base))
    assert [name for name, count in declared.items() if count > 1] == []
