"""Reference implementation of `verify` for directories written by `freeze`, with plan format 2.

It shares no code with the package, and supports only the two frames of `support.tables`.
"""

import csv
import io
import json
import math
import struct
from itertools import groupby, pairwise

from support.directories import CONTRACT, DEVELOPMENT, MANIFEST, TABLES, TEST_KEYS
from support.oracle import (
    SPLITS,
    InvalidArtifactError,
    encode_canonical_json,
    hash_bytes,
    parse_date,
    require,
)

POLICY, FOLDS = "own-policy-v2.json", "own-folds-v2.json"


def validate_directory(files, policy):
    """Raise InvalidArtifactError unless `verify` should pass. Only tables may have changed."""
    try:
        _validate_directory(files, policy)
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        raise InvalidArtifactError(repr(error)) from None


def _validate_directory(files, policy):
    contract = json.loads(files[CONTRACT])
    for name, key in TABLES.items():
        require(contract["artifact_hashes"][key] == hash_bytes(files[name]), "hash")
    roles = contract["column_roles"]
    manifest, development, test = (_parse_table(name, files[name], roles) for name in TABLES)
    require(len({row["key"] for row in manifest}) == len(manifest), "repeated key")
    require({row["split"] for row in manifest} == set(SPLITS), "splits")
    require(development == [row for row in manifest if row["split"] != "test"], "development")
    require(test == [row for row in manifest if row["split"] == "test"], "test keys")
    sides = [[row for row in manifest if row["split"] == split] for split in SPLITS]
    if roles["time"]:
        min_label_days = contract["min_label_days"]
        require(
            all((row["known"] - row["day"]).days >= min_label_days for row in development),
            "horizon",
        )
        for before, after in pairwise(sides):
            require(max(row["known"] for row in before) < min(row["day"] for row in after), "purge")
        splits = _build_forward_folds(
            sorted(sides[0], key=lambda row: row["key"]), policy["blocks"]
        )
    else:
        for normalize in (
            lambda row: row["group"].lower(),
            lambda row: _normalize_id(row["key"][1]),
        ):
            id_sets = [set(map(normalize, side)) for side in sides]
            require(len(set().union(*id_sets)) == sum(map(len, id_sets)), "id in two splits")
        splits = _build_leave_one_group_out_folds(sides[0])
    binding = {
        "contract_id": contract["contract_id"],
        "manifest_sha256": hash_bytes(files[MANIFEST]),
    }
    policy_bytes = encode_canonical_json(policy | binding)
    plan = {key: policy[key] for key in ("construction", "name", "schema_version")} | {
        "contract_sha256": hash_bytes(files[CONTRACT]),
        "guarantee": "forward" if roles["time"] else "disjoint",
        "policy_sha256": hash_bytes(policy_bytes),
        "splits": [
            split | {"id": f"fold-{fold_number:02d}"} for fold_number, split in enumerate(splits, 1)
        ],
    }
    require(files.get(POLICY, policy_bytes) == policy_bytes, "stored policy")
    require(
        files.get(FOLDS, encode_canonical_json(plan)) == encode_canonical_json(plan), "stored folds"
    )


def _normalize_id(name):
    return int(name) if name.isdigit() else name.lower()


def _parse_table(name, content, roles):
    """Parse and validate the table `name`, and return a dict for each row."""
    lines = io.StringIO(content.decode(), newline="")
    cells = [[cell.strip() for cell in row] for row in csv.reader(lines, skipinitialspace=True)]
    header, *nonempty_rows = [row for row in cells if any(row)]
    header, rows = [cell.lower() for cell in header], []
    require(len(set(header)) == len(header), "repeated column")
    for values in nonempty_rows:
        cells = dict(zip(header, values, strict=True))
        split = cells.pop("split", "test") if name == TEST_KEYS else cells.pop("split")
        row = {"split": split.lower(), "day": None}
        if roles["time"]:
            row["day"], label_time = parse_date(cells.pop("day")), cells.pop("known", "")
            require((row["split"] == "test") == (not label_time), "label time")
            row["known"] = label_time and parse_date(label_time)
        else:
            row["group"] = cells.pop(roles["group"])
            require(row["group"], "empty group")
        row["key"] = row["day"], cells.pop(roles["ids"][0])
        require(row["key"][1], "empty id")
        if name == DEVELOPMENT:
            label = float(cells[roles["label"]])
            require(label in (0, 1) if roles["time"] else math.isfinite(label), "label")
        else:
            require(roles["label"] not in cells and not any(cells.values()), "exposed")
        rows.append(row)
    return rows


def _pack_uint32(numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _encode_ranges(indices):
    """Encode sorted `indices` as half-open ranges, in the format of a fold's digest."""
    ranges = [
        [index for _, index in index_range]
        for _, index_range in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    ]
    bounds = _pack_uint32([index_range[0] for index_range in ranges]) + _pack_uint32(
        [index_range[-1] + 1 for index_range in ranges]
    )
    return b"runs %d;" % len(ranges) + bounds


def _build_forward_folds(train, block_count):
    """Yield the stored fields of each expanding-window fold."""
    days = sorted({row["day"] for row in train})
    block_size, remainder = divmod(len(days), block_count)
    blocks = [
        [days.pop(0) for _ in range(block_size + (index < remainder))]
        for index in range(block_count)
    ]
    for block in blocks[1:]:
        fit = [index for index, row in enumerate(train) if row["known"] < block[0]]
        score = [index for index, row in enumerate(train) if row["day"] in block]
        yield {
            "digest": hash_bytes(_encode_ranges(fit) + _encode_ranges(score)),
            "fit_rows": len(fit),
            "score_rows": len(score),
            "purged_rows": score[0] - len(fit),
            "label_date_max": str(max(train[index]["known"] for index in fit)),
            "prediction_date_min": str(block[0]),
        }


def _build_leave_one_group_out_folds(train):
    """Yield the stored fields of each leave-one-group-out fold."""
    groups = sorted({row["group"] for row in train})
    require(len(set(map(str.lower, groups))) == len(groups), "group names differ only in case")
    for group in groups:
        score = [index for index, row in enumerate(train) if row["group"] == group]
        yield {
            "digest": hash_bytes(b"rest;rows %d;" % len(score) + _pack_uint32(score)),
            "fit_rows": len(train) - len(score),
            "score_rows": len(score),
        }
