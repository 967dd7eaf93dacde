"""Reference implementation of the course's audit. It shares no code with the package."""

import csv
import hashlib
import io
import json
import re
from datetime import date
from itertools import pairwise

from support.directories import CONTRACT, DEVELOPMENT, FOLDS, KEYS, MANIFEST, POLICY, TABLES

COURSE_ID = "a-share-drawdown-20d-v1"
SPLITS = ["train", "validation", "test"]
FIXED_POLICY = {
    "schema_version": "1",
    "key_columns": ["order_book_id", "prediction_date"],
    "sort_columns": ["prediction_date", "order_book_id"],
    "source_split": "train",
    "construction": "expanding-date-blocks",
    "purge_rule": "fit.label_date < min(score.prediction_date)",
}


class InvalidArtifactError(Exception):
    """The oracle's rejection of a directory."""


def require(condition, reason):
    if not condition:
        raise InvalidArtifactError(reason)


def encode_canonical_json(document):
    text = json.dumps(document, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return (text + "\n").encode()


def hash_bytes(content):
    return hashlib.sha256(content).hexdigest()


def compute_outputs(files):
    """Return the expected bytes of the policy and fold files, or raise InvalidArtifactError."""
    try:
        return _compute_outputs(files)
    except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise InvalidArtifactError(repr(error)) from None


def _compute_outputs(files):
    contract = _parse_json(files[CONTRACT])
    for name, key in TABLES.items():
        require(contract["artifact_hashes"][key].lower() == hash_bytes(files[name]), "hash")
    min_label_days = contract.get("min_label_days")
    if min_label_days is None:
        min_label_days = 20 if contract.get("contract_id") == COURSE_ID else 1
    development = _validate_tables(files, min_label_days)
    contract_id = COURSE_ID if contract.get("contract_id") is None else contract["contract_id"]
    binding = {
        "contract_id": contract_id,
        "manifest_sha256": hash_bytes(files[MANIFEST]),
    }
    configurable_fields = {"date_block_count": 6, "consumers": ["M06", "M07", "M08", "M09"]}
    if POLICY in files:
        configurable_fields = {key: _parse_json(files[POLICY])[key] for key in configurable_fields}
    require(isinstance(configurable_fields["consumers"], list), "consumers")
    require(
        all(
            name and isinstance(name, str)
            for name in [contract_id, *configurable_fields["consumers"]]
        ),
        "names",
    )
    policy = encode_canonical_json(FIXED_POLICY | binding | configurable_fields)
    folds = _build_folds(development, configurable_fields["date_block_count"])
    plan = encode_canonical_json(
        binding | {"schema_version": "1", "policy_sha256": hash_bytes(policy), "folds": folds}
    )
    require(files.get(POLICY, policy) == policy and files.get(FOLDS, plan) == plan, "stored")
    return policy, plan


def _parse_json(content):
    """Parse JSON, rejecting duplicate keys."""

    def reject_duplicate_keys(pairs):
        require(len(dict(pairs)) == len(pairs), "repeated key")
        return dict(pairs)

    return json.loads(content.decode("utf-8-sig"), object_pairs_hook=reject_duplicate_keys)


def _validate_tables(files, min_label_days):
    """Validate the three tables against each other, and return the development rows."""
    manifest, development, test = (_parse_table(name, files[name]) for name in TABLES)
    require(len({row[:2] for row in manifest}) == len(manifest), "repeated key")
    require({row[3] for row in manifest} == set(SPLITS), "splits")
    require(
        all((label_day - day).days >= min_label_days for _, day, label_day, _ in manifest),
        "horizon",
    )
    require(development == [row for row in manifest if row[3] != "test"], "development")
    require(test == [row for row in manifest if row[3] == "test"], "test keys")
    for before, after in pairwise(SPLITS):
        last_label = max(label_day for _, _, label_day, split in manifest if split == before)
        require(last_label < min(day for _, day, _, split in manifest if split == after), "purge")
    return development


def _parse_table(name, content):
    """Return each row's id, prediction date, label date and split."""
    lines = io.StringIO(content.decode("utf-8-sig"), newline="")
    cells = [[cell.strip() for cell in row] for row in csv.reader(lines, skipinitialspace=True)]
    nonempty_rows = [row for row in cells if any(row)]
    header_index = next(
        (index for index, row in enumerate(nonempty_rows) if KEYS[0] in map(str.lower, row)), None
    )
    require(header_index is not None, "header")
    header, rows = [cell.lower() for cell in nonempty_rows[header_index]], []
    require(len(set(header)) == len(header), "repeated column")
    for values in nonempty_rows[header_index + 1 :]:
        row = dict(zip(header, values, strict=True))
        split = row.pop("split") if name in (MANIFEST, DEVELOPMENT) else row.pop("split", "test")
        stock, day, label_day = (row.pop(key) for key in KEYS)
        require(stock, "empty id")
        rows.append((stock, parse_date(day), parse_date(label_day), split.lower()))
        if name == DEVELOPMENT:
            require(row["y"].lower() in ("true", "false") or float(row["y"]) in (0, 1), "label")
        else:
            require("y" not in row and not any(row.values()), "exposed")
    return rows


def parse_date(text):
    match = re.fullmatch(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})", text)
    return date(int(match[1]), int(match[3]), int(match[4]))


def _build_folds(development, block_count):
    """Return the expanding-window folds over `block_count` date blocks of the train rows."""
    names = [row[0] for row in development]
    has_integer_ids = all(re.fullmatch("0|-?[1-9][0-9]*", name) for name in names) and any(
        all(low <= int(name) < low + 2**64 for name in names) for low in (-(2**63), 0)
    )
    train = sorted(
        (day, int(name) if has_integer_ids else name, label_day)
        for name, day, label_day, split in development
        if split == "train"
    )
    days, blocks = sorted({day for day, _, _ in train}), []
    require(1 < block_count <= len(days), "too few dates")
    block_size, remainder = divmod(len(days), block_count)
    for index in range(block_count):
        blocks.append([days.pop(0) for _ in range(block_size + (index < remainder))])
    folds = []
    for index, block in enumerate(blocks[1:], 1):
        fit = [row for row in train if row[2] < block[0]]
        require(fit, "empty fold")
        fold = {
            "fold_id": f"fold-{index:02d}",
            "fit_keys": [[name, str(day)] for day, name, _ in fit],
            "score_keys": [[name, str(day)] for day, name, _ in train if day in block],
            "fit_label_date_max": str(max(label_day for _, _, label_day in fit)),
            "score_prediction_date_min": str(block[0]),
        }
        folds.append(fold | {"fold_sha256": hash_bytes(encode_canonical_json(fold))})
    return folds
