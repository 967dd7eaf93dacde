"""`check` rejects an option that cannot affect its result."""

import pytest

import foldseal
from support.tables import make_grouped_frame


@pytest.fixture
def frame():
    return make_grouped_frame().assign(id=range(90), side=["train", "train", "test"] * 30)


@pytest.mark.parametrize(
    ("keywords", "option"),
    [
        ({"repeated": True, "id": "id"}, "repeated"),
        ({"exact_ids": True}, "exact.ids"),
        ({"keys_only": True, "id": "id", "allow_columns": "x"}, "allow.column"),
        ({"no_time": True, "date_format": "%d.%m.%Y"}, "date.format"),
    ],
)
def test_ineffective_option_is_rejected(frame, keywords, option):
    with pytest.raises(foldseal.UsageError, match=option):
        foldseal.check(frame, split="side", **keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {"repeated": True},
        {"exact_ids": True, "id": "id"},
        {"no_time": True},
        {"time_unit": "s"},
        {"date_format": "%d.%m.%Y"},
    ],
)
def test_ineffective_option_is_rejected_with_sealed(frame, keywords):
    frame = frame.drop(columns="side")
    foldseal.freeze(frame, "d", id="id", label="kind")
    assert foldseal.check(frame, sealed="d")
    with pytest.raises(foldseal.UsageError, match=next(iter(keywords)).replace("_", ".")):
        foldseal.check(frame, sealed="d", **keywords)


def test_repeated_option_accepts_duplicate_index_pairs(frame):
    folds = [(range(60), range(60, 90))] * 2
    assert not foldseal.check(folds, frame, id="id")
    assert foldseal.check(folds, frame, id="id", repeated=True)
