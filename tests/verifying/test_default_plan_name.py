"""The name `default` selects the default plan of a directory in the course's layout."""

import foldseal
from support.running import audit
from support.tables import make_policy


def test_default_selects_course_plan(directory):
    assert foldseal.load(directory, "default").name == "forward folds"
    audit("folds", directory, "--plan", "default").assert_passed()
    assert foldseal.load(directory, "default").construction == "expanding-date-blocks"
    assert foldseal.export(directory, "default", output="folds.csv")


def test_stored_plan_named_default_takes_precedence(directory):
    assert foldseal.folds(directory, policy=make_policy("purged-k-fold", "default", folds=2))
    assert foldseal.load(directory, "default").construction == "purged-k-fold"
