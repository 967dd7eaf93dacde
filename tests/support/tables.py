"""Generators of typical input frames, policies and plans."""

import numpy as np
import pandas as pd

import foldseal

TIME_SERIES_ROLES = {"id": "firm", "time": "day", "label_time": "known", "label": "up"}
TIME_SERIES_FLAGS = ["--id", "firm", "--time", "day", "--label-time", "known", "--label", "up"]


def make_time_series_frame(firms=4, days=150, seed=0):
    """Return an unbalanced panel, sorted by firm, whose labels are known 1 to 3 days later."""
    rng = np.random.RandomState(seed)
    names = [f"{index:06d}" for index in range(1, firms + 1)]
    frame = pd.MultiIndex.from_product(
        [names, pd.date_range("2021-01-01", periods=days)], names=["firm", "day"]
    ).to_frame(index=False)
    frame["known"] = frame["day"] + pd.to_timedelta(rng.randint(1, 4, len(frame)), "D")
    frame["x"] = rng.standard_normal(len(frame)).round(3)
    frame["up"] = (frame["x"] + rng.standard_normal(len(frame)) > 0).astype(int)
    return frame[rng.random_sample(len(frame)) < 0.9].reset_index(drop=True)


def make_grouped_frame(rows=90, seed=0):
    """Return untimed rows with a group (`patient`), a numeric label and a class label."""
    rng = np.random.RandomState(seed)
    x = rng.standard_normal(rows).round(3)
    return pd.DataFrame(
        {
            "patient": [f"p{index}" for index in rng.randint(rows // 4 + 1, size=rows)],
            "x": x,
            "dose": (2 * x + rng.standard_normal(rows)).round(3),
            "kind": np.array(["a", "b", "b", "c", "c", "c"])[np.arange(rows) % 6],
        }
    )


def make_policy(construction, name="plan", **parameters):
    return {"schema_version": "2", "name": name, "construction": construction, **parameters}


def create_plan(frame, path, document, **roles):
    """Freeze all of `frame` as train, build the plan for the policy `document`, and load it."""
    foldseal.freeze(frame, path, validation_size=0, test_size=0, **roles)
    report = foldseal.folds(path, policy=document)
    assert report.ok, report
    return foldseal.load(path, report.audits[0].evidence["plan"])


def to_index_sets(pairs):
    return [(set(fit.tolist()), set(score.tolist())) for fit, score in pairs]
