"""The public docstrings are complete, and the API reference matches them."""

import inspect
import runpy
from types import SimpleNamespace

import pytest

from support.running import ROOT

reference = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "api_reference.py")))
FUNCTIONS = {
    name: value for name, value in reference.iter_public_objects() if inspect.isfunction(value)
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_lists_every_parameter_in_order(name):
    _, sections = reference.parse_docstring(FUNCTIONS[name])
    entries = reference.parse_entries(sections.get("Parameters", ""))
    documented = [part.lstrip("*") for names, _, _ in entries for part in names.split(", ")]
    parameters = inspect.signature(FUNCTIONS[name]).parameters
    assert documented == [parameter for parameter in parameters if parameter != "self"]
    assert all(description for _, _, description in entries)
    assert sections.keys() & {"Returns", "Yields"}


def test_api_reference_is_up_to_date():
    assert reference.REFERENCE_PATH.read_text(encoding="utf-8") == reference.render_reference()
