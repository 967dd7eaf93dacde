from pathlib import Path

import numpy as np
import pytest

import foldseal
from support.tables import TIME_SERIES_ROLES, make_time_series_frame


@pytest.fixture
def three_model_panel():
    """Freeze a panel with folds, and return it with the model columns random, weak, strong."""
    frame = make_time_series_frame(firms=6, days=300)
    foldseal.freeze(frame, "frozen", test_labels="labels.csv", **TIME_SERIES_ROLES)
    assert foldseal.folds(Path("frozen"))
    noise = np.random.default_rng(0).normal(size=(2, len(frame)))
    signals = {"random": noise[0], "weak": frame["x"] + 0.1 * noise[1], "strong": frame["x"]}
    return frame.assign(**{name: 1 / (1 + np.exp(-signal)) for name, signal in signals.items()})
