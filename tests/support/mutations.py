"""Mutation campaign on a course directory, comparing `verify` with the oracle.

python -m support.mutations FIRST_SEED COUNT
"""

import faulthandler
import hashlib
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from support import oracle
from support.directories import (
    CONTRACT,
    FOLDS,
    POLICY,
    TABLES,
    TEST_KEYS,
    make_panel_rows,
    read_files,
    write_directory,
)
from support.running import audit

SECRET_LABEL = b"SECRET"
REPLACEMENT_BYTES = b'0123456789-,;"\n\r\t :{}[]yA\0\xff'
REPLACEMENT_CELLS = [
    b"",
    b"NA",
    b"test",
    b"train",
    b"validation",
    b"2020-02-06",
    b"2020-02-18",
    b"2",
    b"y",
]
REPLACEMENT_JSON_VALUES = [
    None,
    0,
    1,
    3,
    5,
    7,
    -1,
    2.5,
    True,
    "",
    "x",
    "0" * 64,
    [],
    {},
    oracle.COURSE_ID,
]


def mutate_byte(rng, content):
    """Replace, delete or insert one random byte."""
    index, new = rng.randrange(len(content)), bytes([rng.choice(REPLACEMENT_BYTES)])
    return (
        content[:index]
        + rng.choice([new, b"", new + content[index : index + 1]])
        + content[index + 1 :]
    )


def truncate_content(rng, content):
    return content[: rng.randrange(len(content))]


def mutate_line(rng, content):
    """Delete, move or duplicate one random line."""
    lines = content.splitlines(keepends=True)
    line = lines.pop(rng.randrange(len(lines)))
    for _ in range(rng.randrange(3)):
        lines.insert(rng.randrange(len(lines) + 1), line)
    return b"".join(lines)


def mutate_cell(rng, content):
    """Replace one random cell with a fixed value or with another value of its column."""
    rows = [line.split(b",") for line in content.splitlines()]
    row, column = rng.choice(rows), rng.randrange(len(rows[0]))
    row[column] = rng.choice([rng.choice(REPLACEMENT_CELLS), rng.choice(rows)[column]])
    return b"".join(b",".join(row) + b"\n" for row in rows)


def mutate_json_value(rng, content):
    """Delete, add or replace one random value in a JSON document."""
    document = parent = json.loads(content)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not isinstance(parent[key], dict | list) or rng.random() < 0.2:
            break
        parent = parent[key]
    if (choice := rng.random()) < 0.3:
        del parent[key]
    elif choice < 0.5 and isinstance(parent, dict):
        parent[rng.choice(["min_label_days", "contract_id", "extra"])] = rng.choice(
            REPLACEMENT_JSON_VALUES
        )
    else:
        parent[key] = rng.choice(REPLACEMENT_JSON_VALUES)
    return oracle.encode_canonical_json(document)


def iter_mutations(sample, count):
    """Apply `count` seeded mutations to the directory `sample`, reverting each before the next.

    Yield the file name, the original bytes and the mutated bytes of each.
    """
    rng, original_files = random.Random(sample), read_files(Path(sample))
    for _ in range(count):
        name = rng.choice(sorted(original_files.keys() - {".gitattributes"}))
        mutator = mutate_json_value if name.endswith("json") else mutate_cell
        mutated = rng.choice([mutator, mutate_byte])(rng, original_files[name])
        Path(sample, name).write_bytes(mutated)
        yield name, original_files[name], mutated
        Path(sample, name).write_bytes(original_files[name])


def expose_labels(rng, content):
    """Append `SECRET_LABEL` to every row, under a named, unnamed or missing header."""
    header, *rows = content.splitlines()
    header += rng.choice([b",y", b",outcome", b",", b""])
    return b"\n".join([header, *(row + b"," + SECRET_LABEL for row in rows), b""])


def mutate_row_in_all_tables(rng, files):
    """Change one key in every table, so that only date and key rules can detect it."""
    key = rng.choice(files[rng.choice(list(TABLES))].splitlines()[1:]).split(b",")[:3]
    mutated_key = list(key)
    mutated_key[rng.choice([1, 2])] = b"2020-%02d-%02d" % (rng.randint(1, 2), rng.randint(1, 29))
    for name in TABLES:
        files[name] = files[name].replace(b",".join(key), b",".join(mutated_key))


def mutate_files(seed, original_files):
    """Return a copy of `original_files` with one seeded mutation."""
    rng, files = random.Random(seed), dict(original_files)
    name = rng.choice([*TABLES, *TABLES, None, None, CONTRACT, POLICY, FOLDS])
    if name is None:
        mutate_row_in_all_tables(rng, files)
    else:
        mutators = [mutate_line, mutate_cell] if name in TABLES else [mutate_json_value] * 2
        if name == TEST_KEYS and rng.random() < 0.3:
            files[name] = expose_labels(rng, files[name])
        mutator = rng.choice([mutate_byte, mutate_byte, truncate_content, *mutators])
        files[name] = mutator(rng, files[name])
    if name in (*TABLES, None) and rng.random() < 0.8:
        hashes = {key: hashlib.sha256(files[table]).hexdigest() for table, key in TABLES.items()}
        files[CONTRACT] = json.dumps({"artifact_hashes": hashes}).encode()
    # Stored folds would reveal most mutations, and so mask a rule that misses them.
    for output in (FOLDS, POLICY):
        if name not in (FOLDS, output) and rng.random() < 0.8:
            del files[output]
    return files


def compare_with_oracle(files, directory):
    """Write `files` to `directory`, and return the outcome of `verify` against the oracle."""
    for name in (CONTRACT, POLICY, FOLDS, *TABLES):
        (directory / name).unlink(missing_ok=True)
        if name in files:
            (directory / name).write_bytes(files[name])
    result = audit("verify", directory)
    if result.code not in (0, 1):
        return f"exit {result.code}"
    if SECRET_LABEL.decode() in result.out + result.err:
        return "printed a label"
    try:
        _, folds = oracle.compute_outputs(files)
    except oracle.InvalidArtifactError:
        return "both fail" if result.code else "false pass"
    if result.code:
        return "false failure"
    return (
        "both pass" if result.evidence["fold_sha256"] == oracle.hash_bytes(folds) else "other bytes"
    )


def run_campaign(seeds):
    """Yield each seed with its outcome."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_directory(Path(temporary_directory), make_panel_rows(["A", "B"]))
        audit("folds", directory).assert_passed()
        original_files = read_files(directory)
        for seed in seeds:
            yield seed, compare_with_oracle(mutate_files(seed, original_files), directory)


def main(campaign):
    """Run `campaign` on the seeds in `sys.argv`, and exit with 1 on any disagreement."""
    first_seed, count = map(int, sys.argv[1:])
    totals = Counter()
    for seed, outcome in campaign(range(first_seed, first_seed + count)):
        faulthandler.dump_traceback_later(20, exit=True)
        totals[outcome] += 1
        if not outcome.startswith("both"):
            print(seed, outcome, flush=True)
    print(dict(totals))
    sys.exit(any(not outcome.startswith("both") for outcome in totals))


if __name__ == "__main__":
    main(run_campaign)
