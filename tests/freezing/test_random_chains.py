"""Random chains of extensions agree with an oracle that works on plain rows."""

import csv
import random
from collections import Counter
from itertools import combinations, pairwise
from pathlib import Path

import pandas as pd
import pytest

import foldseal
from foldseal.freezing import parent_comparison
from support.chains import DAYS, freeze_panel, read_contract, read_tree, score_test
from support.directories import DEVELOPMENT, TEST_KEYS

SPLITS = ("train", "validation", "test")


class Market:
    """A growing table of labels by (day, firm), with listings, delistings and restatements."""

    def __init__(self, rng):
        self.rng, self.labels, self.day_count = rng, {}, 0
        self.listed_firms, self.horizon = ["A", "B", "C"], rng.randint(0, 3)

    def advance_days(self, day_count):
        rng = self.rng
        for day in DAYS[self.day_count : self.day_count + day_count]:
            if rng.random() < 0.05:
                self.listed_firms.append(f"F{day}")
            if rng.random() < 0.05 and len(self.listed_firms) > 2:
                del self.listed_firms[rng.randrange(1, len(self.listed_firms))]
            for firm in self.listed_firms:
                # Suspensions make the label spans vary.
                if firm == "A" or rng.random() < 0.9:
                    self.labels[day, firm] = round(rng.gauss(), 4)
        self.day_count += day_count

    def restate_history(self):
        rng = self.rng
        for key in rng.sample(sorted(self.labels), rng.randint(0, 3)):
            self.labels[key] += 1
        for key in rng.sample(sorted(self.labels), rng.randint(0, 2)):
            if key[1] != "A":
                del self.labels[key]
        if rng.random() < 0.5:
            self.labels |= {
                (day, f"B{self.day_count}"): round(rng.gauss(), 4) for day in DAYS[5:25]
            }

    def compute_known_rows(self):
        """Return the label and the label time of each key whose label is known."""
        days_by_firm = {}
        for day, firm in sorted(self.labels):
            days_by_firm.setdefault(firm, []).append(day)
        return {
            (day, firm): (self.labels[day, firm], label_day)
            for firm, days in days_by_firm.items()
            for day, label_day in zip(days, days[self.horizon :], strict=False)
        }

    def to_frame(self):
        rows = [(*key, label) for key, label in self.labels.items()]
        return pd.DataFrame(self.rng.sample(rows, len(rows)), columns=["day", "firm", "y"])


def read_splits(directory):
    """Return each split's rows, as the label and label time by key. Test rows have None."""
    splits = {name: {} for name in SPLITS}
    for name in (DEVELOPMENT, TEST_KEYS):
        for row in csv.DictReader(Path(directory, name).read_text().splitlines()):
            values = (float(row["y"]), row["label_time"]) if "y" in row else None
            splits[row["split"]][row["day"], row["firm"]] = values
    return splits


def list_days(rows):
    return sorted({day for day, _ in rows})


def purge_rows(rows, first_day):
    return {key: values for key, values in rows.items() if values[1] < first_day}


def compute_expected_splits(known_rows, parent, is_scored):
    test_days = list_days(parent["test"])
    test = {
        key: None
        for key in known_rows
        if (key[0] > test_days[-1] if is_scored else key[0] >= test_days[0])
    }
    development = purge_rows(known_rows, min(test)[0])
    if is_scored:
        days = list_days(development)[-len(list_days(parent["validation"])) :]
        validation = {key: values for key, values in development.items() if key[0] in days}
        train = development
    else:
        train, validation = (
            {key: values for key, values in development.items() if key in parent[name]}
            for name in SPLITS[:2]
        )
    return {"train": purge_rows(train, min(validation)[0]), "validation": validation, "test": test}


def count_changes(known_rows, parent):
    """Return the removed and the restated rows of `parent`, by split."""
    removed, restated = Counter(), Counter()
    for name, rows in parent.items():
        for key, values in rows.items():
            if key not in known_rows:
                removed[name] += 1
            elif values not in (None, known_rows[key]):
                restated[name] += 1
    return removed, restated


def extend_and_compare(market, directory, parent_path, is_scored):
    """Extend `parent_path` with the table of `market`, and compare the result with the oracle."""
    parent, known_rows = read_splits(parent_path), market.compute_known_rows()
    removed, restated = count_changes(known_rows, parent)
    options = {"horizon": market.horizon}
    parent_files = read_tree(parent_path)
    if restated or removed.keys() - {"test"}:
        with pytest.raises(foldseal.AuditError) as raised:
            freeze_panel(market.to_frame(), directory, parent_path, **options)
        assert raised.value.report.audits[0].failed_rules == ["member-mismatch"]
        options["accept_restated"] = True
    freeze_panel(market.to_frame(), directory, parent_path, **options)
    assert read_splits(directory) == compute_expected_splits(known_rows, parent, is_scored)
    link = read_contract(directory)["parent"]
    assert (link.get("removed", {}), link.get("restated", {})) == (removed, restated)
    assert read_tree(parent_path) == parent_files


def shares_keys(first, second):
    return not first.keys().isdisjoint(second)


@pytest.mark.parametrize("seed", range(8))
def test_random_chain_matches_oracle(seed, monkeypatch):
    monkeypatch.setattr(parent_comparison, "_CHUNK_ROWS", 64)
    rng = random.Random(seed)
    market = Market(rng)
    market.advance_days(70)
    freeze_panel(market.to_frame(), "splits/0", horizon=market.horizon)
    paths, scored_paths = ["splits/0"], set()
    for index in range(1, rng.randint(4, 7)):
        if rng.random() < 0.6:
            assert score_test(paths[-1]).ok
            scored_paths.add(paths[-1])
        market.advance_days(rng.randint(1, 15))
        if rng.random() < 0.5:
            market.restate_history()
        extend_and_compare(market, f"splits/{index}", paths[-1], paths[-1] in scored_paths)
        paths.append(f"splits/{index}")
    assert foldseal.verify("splits").ok

    # Late scores, in any order, are accepted only for keys that were never scored.
    generations = {path: read_splits(path) for path in paths}
    for path in rng.sample(sorted(set(paths) - scored_paths), len(paths) - len(scored_paths)):
        test = generations[path]["test"]
        is_unused = not any(shares_keys(test, generations[other]["test"]) for other in scored_paths)
        assert score_test(path).ok == is_unused
        scored_paths |= {path} if is_unused else set()
    for first, second in combinations(scored_paths, 2):
        assert not shares_keys(generations[first]["test"], generations[second]["test"])

    for index, (path, splits) in enumerate(generations.items()):
        development = splits["train"] | splits["validation"]
        released_days = [
            max(generations[child_parent]["test"])[0]
            for child_parent, child in pairwise(paths[: index + 1])
            if "evaluation_sha256" in read_contract(child)["parent"]
        ]
        # A test label is in a development table only if its time was scored before.
        for other in generations.values():
            exposed_days = list_days(other["test"].keys() & development.keys())
            assert all(day <= max(released_days) for day in exposed_days), path
        for earlier, later in combinations(SPLITS, 2):
            assert max(known for _, known in splits[earlier].values()) < min(splits[later])[0]
    assert foldseal.verify("splits").ok
