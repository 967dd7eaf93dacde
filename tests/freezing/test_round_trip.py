"""`verify` and `check` pass on every directory that `freeze` writes."""

import json
import random
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from support.directories import CONTRACT, MANIFEST

OUT = Path("frozen")
SPECIAL_STRINGS = [
    "\ufeff",
    '"',
    ",",
    ";",
    "\t|",
    "a\nb",
    "a\r\nb",
    "é",
    "股",
    "=",
    "NA",
    "#",
    "'",
    "0",
    "-",
]
START = pd.Timestamp("2020-01-06")
TIME_FORMATS = [
    (lambda n: f"{START + pd.Timedelta(days=n):%Y-%m-%d}", {}),
    (lambda n: f"{START + pd.Timedelta(hours=5 * n):%Y-%m-%d %H:%M}", {}),
    (lambda n: f"{START + pd.Timedelta(hours=12 * n):%Y-%m-%dT%H:%M:%S}+08:00", {}),
    (lambda n: f"{START + pd.Timedelta(days=n):%m/%d/%Y}", {"date_format": "%m/%d/%Y"}),
    (lambda n: f"{START + pd.Timedelta(weeks=n):%G-W%V}", {}),
    (lambda n: f"{1990 + n // 4} Q{n % 4 + 1}", {}),
    (lambda n: f"{1990 + n // 12}{n % 12 + 1:02d}", {}),
    (lambda n: str(1900 + n), {}),
    (lambda n: str(1_600_000_000_000 + 1_500 * n), {"time_unit": "ms"}),
    (lambda n: f"era{n}", {"time_unit": "step"}),
]
LABELS = [["0", "1"], ["a,b", 'say "no"', "c"], ["0.1", "-3e-7", "1e300", "4"], ["001", "1", "2"]]


def generate_case(rng):
    """Return a random table and its `freeze` options."""
    rows, series_count = range(240), rng.choice([1, 3])
    affix = rng.choice(SPECIAL_STRINGS)
    format_id = rng.choice([lambda n: f"{affix}{n + 1}", lambda n: f"{n + 1}{affix}x", str])
    frame = pd.DataFrame({"x": [rng.random() for _ in rows]})
    frame["y"] = rng.choices(rng.choice(LABELS), k=len(rows))
    options = {"label": rng.choice(["y", "y", None]), "exact_ids": rng.random() < 0.3}
    is_timed = rng.random() < 0.65
    if not is_timed or series_count > 1 or rng.random() < 0.5:
        has_repeated_ids = is_timed and rng.random() < 0.7
        frame["id"] = [format_id(row % series_count if has_repeated_ids else row) for row in rows]
        options["id"] = "id" if is_timed else rng.choice(["id", None])
    if rng.random() < 0.5:
        frame["g"], frame["h"] = (
            [format_id(row // group_size) for row in rows] for group_size in (4, 6)
        )
        options["group"] = rng.choice(["g", ["g", "h"]])
        options["groups"] = rng.choice(["shared", "apart"]) if is_timed else None
    if is_timed:
        format_time, read_options = rng.choice(TIME_FORMATS)
        frame["t"] = [format_time(row // series_count) for row in rows]
        frame["k"] = [format_time(row // series_count + rng.randrange(3)) for row in rows]
        label_time_options = [{"label_time": "k"}, {"horizon": rng.randrange(3)}]
        label_time_options += (
            [] if "era" in frame["t"][0] or series_count > 1 else [{"horizon": "1s"}]
        )
        options |= {"time": "t", **read_options, **rng.choice(label_time_options)}
    if rng.random() < 0.3:
        frame["side"] = ["train"] * 144 + [rng.choice(["train", "dev"])] * 48 + ["test"] * 48
        options |= {"split": "side", "purge": is_timed}
    else:
        options |= {f"{name}_size": rng.choice([None, 0, 0.3]) for name in ("validation", "test")}
    if options["label"] and rng.random() < 0.3:
        frame.loc[rng.sample(rows[:200], 5), "y"] = ""
        options["drop_unlabelled"] = True
    return frame.sample(frac=1, random_state=0), options


@pytest.mark.parametrize("seed", range(50))
def test_frozen_random_table_passes_verify_and_check(seed):
    frame, options = generate_case(random.Random(seed))
    options["exact_ids"] &= bool(options.get("id") or options.get("group"))
    frame.to_csv("t.csv", index=False)
    frozen = foldseal.freeze("t.csv", OUT, **options).audits[0]
    verified = foldseal.folds(OUT).audits[0]
    assert verified.ok, verified.findings
    for key in ("splits", "boundaries", "label_span_days", "training_mean", "contract_sha256"):
        assert verified.evidence.get(key) == frozen.evidence.get(key)
    retained_count = sum(split["n"] for split in frozen.evidence["splits"].values())
    assert retained_count + sum(frozen.evidence["dropped"].values()) == len(frame)
    if len(frozen.evidence["splits"]) == 1:
        return
    roles = json.loads((OUT / CONTRACT).read_text(encoding="utf-8"))["column_roles"]
    check_options = {key: options.get(key) for key in ("group", "groups", "exact_ids")}
    check_options |= {"id": roles["ids"], "time": roles["time"], "label_time": roles["label_time"]}
    unit = "step" if options.get("time_unit") == "step" else None
    report = foldseal.check(OUT / MANIFEST, split="split", time_unit=unit, **check_options)
    assert report.ok, report.findings
