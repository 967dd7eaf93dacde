"""The environment in which the tests run traced programs, and a writer of small programs."""

import json
import os
import textwrap
from pathlib import Path

import pytest

from support.running import ROOT

# `make test` creates this environment. It has no Foldseal, and has imbalanced-learn, which requires
# an older scikit-learn than the other tests.
PROGRAM_PYTHON = (
    ROOT / ".venv-programs" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
)
needs_program_environment = pytest.mark.skipif(
    not PROGRAM_PYTHON.exists(), reason="`make test` has not created .venv-programs"
)

PREAMBLE = """\
import numpy as np
from sklearn.naive_bayes import GaussianNB
rng = np.random.default_rng(0)
X, y = rng.normal(size=(200, 3)), rng.integers(0, 2, 200)
"""
HONEST_SCORE = "print(GaussianNB().fit(X[:150], y[:150]).score(X[150:], y[150:]))\n"
LEAKING_SCORE = "print(GaussianNB().fit(X, y).score(X[150:], y[150:]))\n"


def write_script(*parts, name="train.py"):
    """Write `PREAMBLE` and `parts` to the script `name`, and return its name."""
    Path(name).write_text(PREAMBLE + "".join(map(textwrap.dedent, parts)), "utf-8")
    return name


def write_notebook(*sources, name="analysis.ipynb", indent=1):
    """Write a notebook with a Markdown cell and a code cell for each of `sources`."""
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# Title"]}] + [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": source.splitlines(True)}
        for source in sources
    ]
    document = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    Path(name).write_text(json.dumps(document, indent=indent), "utf-8")
    return name
