"""Public functions declare their keywords explicitly and validate argument types."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import foldseal

FUNCTIONS = [name for name in foldseal.__all__ if name.islower()]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signature_has_no_var_keyword_parameter(name):
    parameters = inspect.signature(getattr(foldseal, name)).parameters.values()
    assert inspect.Parameter.VAR_KEYWORD not in {parameter.kind for parameter in parameters}


@pytest.mark.parametrize(
    "keywords",
    [
        {"plan": 5},
        {"contract_sha256": 5},
        {"plan_pins": {"a": "b"}},
        {"plan_pins": ["a"]},
        {"plan_pins": {"a": (None, 5)}},
        {"min_label_days": "3"},
        {"encoding": 3},
        {"date_format": 3},
        {"allow_columns": 3},
    ],
)
def test_keyword_of_wrong_type_is_usage_error(directory, keywords):
    with pytest.raises(foldseal.UsageError):
        foldseal.verify(directory, **keywords)


def test_plan_pins_with_equivalent_names_are_usage_error(directory, snapshot):
    with pytest.raises(foldseal.UsageError) as raised:
        foldseal.verify(directory, plan_pins={"cv-5": ("0" * 64, None), "CV_5": (None, None)})
    assert str(raised.value) == snapshot


@pytest.mark.parametrize("name", ["verify", "folds", "register", "load"])
@pytest.mark.parametrize("invalid_path", [None, 3, ["split"]])
def test_directory_of_wrong_type_is_usage_error(name, invalid_path, snapshot):
    with pytest.raises(foldseal.UsageError) as raised:
        getattr(foldseal, name)(invalid_path)
    assert str(raised.value) == snapshot


@pytest.mark.parametrize("name", FUNCTIONS)
def test_unknown_keyword_error_lists_valid_keywords(name):
    with pytest.raises(foldseal.UsageError, match=rf"\b{name}\b.*rebuilt") as raised:
        getattr(foldseal, name)("anything", rebuilt=True)
    parameters = inspect.signature(getattr(foldseal, name)).parameters.values()
    keywords = {item.name for item in parameters if item.kind is item.KEYWORD_ONLY}
    assert keywords <= set(re.findall(r"\w+", str(raised.value)))


@pytest.mark.parametrize("output_directory", ["", "file", "class/out", 3])
def test_invalid_output_dir_is_usage_error(directory, output_directory, snapshot):
    Path("class", "amira").mkdir(parents=True)
    Path("file").touch()
    with pytest.raises(foldseal.UsageError, match=r"output[-_]dir") as raised:
        foldseal.verify("class", each=True, output_dir=output_directory)
    assert str(raised.value) == snapshot
    with pytest.raises(foldseal.UsageError, match=r"output[-_]dir") as raised:
        foldseal.score(directory, each="class", split="validation", output_dir=output_directory)
    assert str(raised.value) == snapshot


def test_empty_each_path_is_usage_error(directory, snapshot):
    with pytest.raises(foldseal.UsageError) as raised:
        foldseal.score(directory, each="", split="validation")
    assert str(raised.value) == snapshot


@pytest.mark.parametrize(
    ("name", "keyword"),
    [("check", "exact_ids"), ("check", "repeated"), ("verify", "no_git"), ("score", "dry_run")],
)
def test_boolean_keyword_rejects_string(name, keyword):
    with pytest.raises(foldseal.UsageError, match=rf"\b{keyword}\b.*\bstr\b"):
        getattr(foldseal, name)("anything", **{keyword: "false"})


def test_boolean_keyword_accepts_numpy_bool(directory):
    assert foldseal.verify(directory, no_git=np.True_)
