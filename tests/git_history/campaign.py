"""Compare `verify` with the oracle on random git histories.

For a long run, in the directory `tests`: python -m git_history.campaign FIRST_SEED COUNT
"""

import contextlib
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import foldseal
from git_history import oracle
from git_history.repositories import commit_all, get_head_commit, git
from support.directories import (
    CONTRACT,
    EVALUATION,
    flip_label,
    hash_file,
    make_panel_rows,
    write_directory,
)
from support.system import HAS_SYMLINKS

PATHS = ("a", "b", "deep/c", "deep/d [1]")
RETIRED = Path("retired-artifacts.txt")


class HistoryGenerator:
    def __init__(self, seed):
        self.rng, self.contract_hashes, self.log = random.Random(seed), [], []
        git("init", "-b", "main")
        RETIRED.touch()
        self.freeze_directory()
        commit_all()
        self.commit_ids = [get_head_commit()]

    def generate(self, step_count):
        for _ in range(step_count):
            self.rng.choices(
                [self.commit_change, self.revert_commit, self.merge_branch], [6, 1, 2]
            )[0]()
            self.commit_ids.append(get_head_commit())
        if self.rng.random() < 0.5:
            self.apply_change()

    def commit_change(self):
        self.apply_change()
        commit_all("--allow-empty")

    def revert_commit(self):
        if get_head_commit() != self.commit_ids[0]:
            self.log.append("revert")
            git("revert", "--no-edit", "-m", 1, "HEAD", check=False)

    def merge_branch(self):
        self.log.append("branch")
        git("checkout", "-B", "topic")
        for _ in range(self.rng.randint(1, 3)):
            self.commit_change()
        git("checkout", "main")
        commit_all("--allow-empty")
        git("merge", "--no-ff", "--no-edit", "topic")
        self.log.append("merge")

    def apply_change(self):
        existing = [p for p in map(Path, PATHS) if (p / CONTRACT).exists() and not p.is_symlink()]
        if not existing or self.rng.random() < 0.1:
            return self.freeze_directory()
        changes = [
            self.flip_label,
            self.write_evaluation,
            self.write_evaluation,
            self.delete_evaluation,
            self.move_directory,
            self.move_directory,
        ]
        changes += [
            self.copy_directory,
            self.delete_directory,
            self.retire_contract,
            self.retire_contract,
        ]
        changes += [self.create_symlink] if HAS_SYMLINKS else []
        change, path = self.rng.choice(changes), self.rng.choice(existing)
        self.log.append(f"{change.__name__} {path}")
        return change(path)

    def freeze_directory(self):
        path = Path(self.rng.choice(PATHS))
        self.log.append(f"freeze {path}")
        self.delete_directory(path)
        write_directory(path, make_panel_rows(days=30, seed=self.rng.randrange(3)))
        self.contract_hashes.append(hash_file(path / CONTRACT))

    def flip_label(self, path):
        self.contract_hashes.append(hash_file(flip_label(path) / CONTRACT))

    def write_evaluation(self, path):
        (path / EVALUATION).write_bytes(b"%d" % self.rng.randrange(3))

    def delete_evaluation(self, path):
        (path / EVALUATION).unlink(missing_ok=True)

    def copy_directory(self, path):
        unused_paths = [other for other in PATHS if not os.path.lexists(other)]
        return unused_paths and shutil.copytree(path, self.rng.choice(unused_paths))

    def move_directory(self, path):
        if moved := self.copy_directory(path):
            self.log.append(f"to {moved}")
            self.delete_directory(path)
            if self.rng.random() < 0.2:
                self.delete_evaluation(Path(moved))

    def delete_directory(self, path):
        # Delete symlinks to `path` too, so that none is left dangling.
        for link in map(Path, PATHS):
            if link.is_symlink() and (link == path or link.resolve() == path.absolute()):
                link.unlink()
        shutil.rmtree(path, ignore_errors=True)

    def create_symlink(self, target):
        path = Path(self.rng.choice([other for other in PATHS if Path(other) != target]))
        self.log.append(f"from {path}")
        self.delete_directory(path)
        path.parent.mkdir(exist_ok=True)
        path.symlink_to(os.path.relpath(target, path.parent))

    def retire_contract(self, _):
        with RETIRED.open("a", encoding="utf-8") as stream:
            stream.write(f"{self.rng.choice(self.contract_hashes)} superseded\n")


def find_changed_files(against, pin):
    try:
        report = foldseal.verify(".", against=against, contract_sha256=pin)
    except foldseal.UsageError:
        # The only expected usage error is that no artifact directory exists.
        assert not any(Path(path, CONTRACT).exists() for path in PATHS)
        return set()
    return {
        (Path(audit.path).as_posix(), finding.file)
        for audit in report.audits
        for finding in audit.findings
        if finding.rule == "frozen-changed"
    }


def compare_with_oracle(seed):
    """Generate a history in the working directory, and return the number of expected findings."""
    generator = HistoryGenerator(seed)
    generator.generate(generator.rng.randint(1, 7))
    count = 0
    for against in (None, generator.rng.choice(generator.commit_ids)):
        pin = generator.rng.choice([None, None, generator.contract_hashes[-1]])
        actual, expected = (
            find_changed_files(against, pin),
            oracle.compute_expected_changes(PATHS, against, pin),
        )
        assert actual == expected, (seed, against, pin, generator.log, actual, expected)
        count += len(expected)
    return count


if __name__ == "__main__":
    os.environ |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    first_seed, count = map(int, sys.argv[1:])
    changed_count = 0
    for seed in range(first_seed, first_seed + count):
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.chdir(os.path.realpath(directory)),
        ):
            changed_count += compare_with_oracle(seed) > 0
    print(
        f"All {count} histories agree with the oracle; {changed_count} of them have a changed file."
    )
