"""Mutation campaign on directories written by `freeze`, with plans of format 2.

python -m support.frozen_mutations FIRST_SEED COUNT
"""

import json
import random
import tempfile
from pathlib import Path

import foldseal
from support import frozen_oracle, mutations, oracle
from support.directories import CONTRACT, TABLES, TEST_KEYS, read_files
from support.frozen_oracle import FOLDS, POLICY
from support.running import audit
from support.tables import (
    TIME_SERIES_ROLES,
    make_grouped_frame,
    make_policy,
    make_time_series_frame,
)

SCENARIOS = [
    (
        make_time_series_frame(2, 80),
        TIME_SERIES_ROLES,
        make_policy("expanding-date-blocks", "own", blocks=3, gap=0),
    ),
    (
        make_grouped_frame(40),
        {"group": "patient", "label": "dose"},
        make_policy("leave-one-out", "own"),
    ),
]


def mutate_row_in_all_tables(rng, files):
    """Change one row in every table, so that only time, group and key rules can detect it."""
    rows = [line.split(b",") for line in files[next(iter(TABLES))].splitlines()[1:]]
    row, column = rng.choice(rows)[:-1], rng.randrange(len(rows[0]) - 1)
    mutated_row = list(row)
    mutated_row[column] = rng.choice([bytes.upper, bytes, bytes])(rng.choice(rows)[column])
    for name in TABLES:
        width = 2 if name == TEST_KEYS else None
        old, new = (b"\n" + b",".join(cells[:width]) + b"," for cells in (row, mutated_row))
        files[name] = files[name].replace(old, new)


def mutate_directory(seed, original_files, directory, policy):
    """Write `original_files` to `directory` with one seeded mutation, and return its files."""
    rng, files = random.Random(seed), dict(original_files)
    name = rng.choice([*TABLES, None, None, None, POLICY, FOLDS])
    if name is None:
        mutate_row_in_all_tables(rng, files)
    elif name in TABLES:
        if name == TEST_KEYS and rng.random() < 0.3:
            files[name] = mutations.expose_labels(rng, files[name])
        mutators = [mutations.mutate_byte, mutations.mutate_line, mutations.mutate_cell]
        files[name] = rng.choice([*mutators, mutations.truncate_content])(rng, files[name])
    else:
        mutator = rng.choice([mutations.mutate_byte, mutations.mutate_json_value])
        files[name] = mutator(rng, files[name])
    is_rehashed = name in (*TABLES, None) and rng.random() < 0.9
    if is_rehashed:
        hashes = {key: oracle.hash_bytes(files[table]) for table, key in TABLES.items()}
        files[CONTRACT] = oracle.encode_canonical_json(
            json.loads(files[CONTRACT]) | {"artifact_hashes": hashes}
        )
        del files[POLICY], files[FOLDS]
    for path in directory.iterdir():
        path.unlink()
    for name, content in files.items():
        (directory / name).write_bytes(content)
    # A stored plan would reveal any mutation, so rebuild it. It must then match the oracle's.
    if is_rehashed:
        foldseal.folds(directory, policy=policy)
    return read_files(directory)


def compare_with_oracle(files, directory, policy):
    """Return the outcome of comparing `verify` with the oracle on `directory`."""
    result = audit("verify", directory)
    if result.code not in (0, 1):
        return f"exit {result.code}"
    if mutations.SECRET_LABEL.decode() in result.out + result.err:
        return "printed a label"
    passed = not result.code and FOLDS in files
    try:
        frozen_oracle.validate_directory(files, policy)
    except oracle.InvalidArtifactError as error:
        return f"false pass: {error}" if passed else "both fail"
    return "both pass" if passed else "false failure"


def run_campaign(seeds):
    """Yield each seed with its outcome."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        baselines = []
        for index, (frame, roles, policy) in enumerate(SCENARIOS):
            foldseal.freeze(frame, directory := Path(temporary_directory, str(index)), **roles)
            assert foldseal.folds(directory, policy=policy)
            baselines.append((read_files(directory), directory, policy))
        for seed in seeds:
            original, directory, policy = baselines[seed % len(baselines)]
            yield (
                seed,
                compare_with_oracle(
                    mutate_directory(seed, original, directory, policy), directory, policy
                ),
            )


if __name__ == "__main__":
    mutations.main(run_campaign)
