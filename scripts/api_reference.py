"""Generate docs/api.md from the docstrings of the public interface.

python scripts/api_reference.py
"""

import inspect
import re
from functools import cached_property
from pathlib import Path

import foldseal
from foldseal.model_selection.bound_plan import PlanSplitter
from foldseal.model_selection.estimation import Estimate
from foldseal.results.result import Audit

REFERENCE_PATH = Path(__file__).resolve().parents[1] / "docs" / "api.md"
FUNCTION_NAMES = [name for name in foldseal.__all__ if name.islower()]
# Each class, with the methods that are public. Its docstring lists its attributes.
PUBLIC_METHODS = {
    foldseal.Plan: [name for name in vars(foldseal.Plan) if not name.startswith("_")],
    PlanSplitter: ["split", "get_n_splits"],
    Estimate: ["interval", "p_value"],
    foldseal.Report: ["to_dict"],
    Audit: [],
    foldseal.Finding: [],
    foldseal.AuditError: [],
    foldseal.UsageError: [],
}
INTRODUCTION = """# API reference

`python scripts/api_reference.py` generates this page from the docstrings, and a test fails if it is
out of date. [Python](python.md) is the guide.
"""


def iter_public_objects():
    """Yield the name of each public function, class and method, with the object."""
    for name in FUNCTION_NAMES:
        yield name, getattr(foldseal, name)
    for cls, method_names in PUBLIC_METHODS.items():
        yield cls.__name__, cls
        for name in method_names:
            if isinstance(member := inspect.getattr_static(cls, name), property | cached_property):
                continue
            yield f"{cls.__name__}.{name}", member


def parse_docstring(documented):
    """Return the summary of a NumPy-style docstring, and its sections by title."""
    summary, *parts = re.split(r"\n\n(\w+)\n-{3,}\n", inspect.getdoc(documented))
    return summary, dict(zip(parts[::2], parts[1::2], strict=True))


def parse_entries(section):
    """Return the name, type and description of each entry in a docstring section."""
    entries = re.findall(r"(?m)^(\S.*?)(?: : (.*))?\n((?: +.*\n?|\n)*)", section + "\n")
    return [(name, type_name, " ".join(text.split())) for name, type_name, text in entries]


def format_signature(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def iter_blocks(name, documented):
    """Yield the Markdown blocks that document one function, class or method."""
    yield f"{'###' if '.' in name else '##'} {name}"
    if inspect.isfunction(documented):
        yield f"`{format_signature(name, documented)}`"
    summary, sections = parse_docstring(documented)
    yield summary
    for title, section in sections.items():
        if title in ("Parameters", "Attributes"):
            rows = [f"| {title[:-1]} | Type | Description |", "| --- | --- | --- |"]
            for entry_name, type_name, text in parse_entries(section):
                cells = (cell.replace("|", r"\|") for cell in (f"`{entry_name}`", type_name, text))
                rows.append(f"| {' | '.join(cells)} |")
            yield "\n".join(rows)
        elif title in ("Returns", "Yields", "Raises"):
            for entry_name, _, text in parse_entries(section):
                yield f"{title} `{entry_name}`: {text}"
        else:
            yield f"```pycon\n{section}\n```" if title == "Examples" else section


def render_reference():
    blocks = (block for pair in iter_public_objects() for block in iter_blocks(*pair))
    return "\n".join([INTRODUCTION, "\n\n".join(blocks), ""])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8", newline="\n")
