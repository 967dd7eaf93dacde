"""The `immutable` decorators behave like `dataclass(frozen=True)`."""

from dataclasses import FrozenInstanceError, dataclass, field, replace
from functools import cached_property

import pytest

from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass


def observe_behaviour(decorator):
    @decorator
    class Partition:
        name: str
        rows: tuple = field(default_factory=tuple, repr=False)

        @cached_property
        def size(self):
            return len(self.rows)

    @decorator
    class ScoredPartition(Partition):
        pass

    partition = Partition("fit", (1, 2))
    with pytest.raises(FrozenInstanceError):
        partition.name = "score"
    others = [
        partition,
        replace(partition),
        replace(partition, rows=()),
        ScoredPartition("fit", (1, 2)),
        ("fit", (1, 2)),
    ]
    return (
        partition.size,
        repr(partition),
        [partition == other for other in others],
        len(set(others)),
    )


@pytest.mark.parametrize(
    ("decorator", "eq"), [(frozen_dataclass, True), (identity_dataclass, False)]
)
def test_immutable_decorator_behaves_like_frozen_dataclass(decorator, eq):
    assert observe_behaviour(decorator) == observe_behaviour(dataclass(frozen=True, eq=eq))


def observe_initializer(decorator, arguments, keywords):
    """Return the attributes of a new instance, or `TypeError` if the arguments are rejected."""

    @decorator
    class Window:
        start: int
        length: int = 1
        offsets: list = field(default_factory=list)

        def __post_init__(self):
            self.offsets.append(self.start + self.length)

    try:
        return [list(vars(Window(*arguments, **keywords)).items()) for _ in range(2)]
    except TypeError:
        return TypeError


@pytest.mark.parametrize("arguments", [(), (5,), (5, 2), (5, 2, [], 0)])
@pytest.mark.parametrize(
    "keywords", [{}, {"start": 7}, {"length": 3, "start": 7}, {"length": 3}, {"stop": 9}]
)
def test_initializer_binds_arguments_like_frozen_dataclass(arguments, keywords):
    assert observe_initializer(frozen_dataclass, arguments, keywords) == observe_initializer(
        dataclass(frozen=True), arguments, keywords
    )


@pytest.mark.parametrize("options", [{"init": False}, {"kw_only": True}])
def test_unsupported_field_option_is_rejected(options):
    with pytest.raises(TypeError, match=next(iter(options))):

        @frozen_dataclass
        class Window:
            start: int = field(default=0, **options)
