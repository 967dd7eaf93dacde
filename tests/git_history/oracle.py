"""Reference implementation that finds changed frozen files from the full tree of each commit."""

import hashlib
import subprocess
from pathlib import Path

from git_history.repositories import git
from support.directories import CONTRACT, EVALUATION, MANIFEST, TABLES

NAMES = (CONTRACT, *TABLES, EVALUATION)


def compute_expected_changes(directories, against, pin):
    """Return (directory, file name) pairs. The name is None for a deleted directory."""
    base = git("merge-base", against or "HEAD", "HEAD").stdout.strip()
    base_commits = git("rev-list", "--first-parent", "--reverse", base).stdout.split()
    branch_commits = git("rev-list", "--topo-order", "--reverse", f"{base}..HEAD").stdout.split()
    trees = [read_commit_tree(commit) for commit in base_commits + branch_commits]
    work_tree = {
        directory: files for directory in directories if (files := read_directory(directory))
    }
    non_symlinks = {
        directory: files
        for directory, files in work_tree.items()
        if not Path(directory).is_symlink()
    }
    retired_lines = Path("retired-artifacts.txt").read_text(encoding="utf-8").splitlines()
    retired = {line.split()[0] for line in retired_lines}

    histories, before = {}, {}
    for tree in trees:
        follow_moves(histories, before, tree)
        for directory, files in tree.items():
            histories[directory] = [*histories.get(directory, []), files]
        before = tree
    follow_moves(
        histories, before, {**work_tree, **{p: before[p] for p in work_tree if p in before}}
    )

    def find_changes_at(directory):
        versions = histories.get(directory, [])
        pinned = (
            {hash_contract(version) for version in versions}
            if hash_contract(work_tree[directory]) == pin
            else set()
        )
        return find_changed_files(versions, work_tree[directory], retired | pinned)

    changes = set()
    for directory in work_tree:
        # For a symlink, changes at its target take precedence over changes at its own path.
        target = Path(directory).resolve().relative_to(Path.cwd()).as_posix()
        changes |= {
            (directory, name) for name in find_changes_at(target) or find_changes_at(directory)
        }
    base_tree, recent_trees = trees[len(base_commits) - 1], trees[len(base_commits) - 1 :]
    for directory in {directory for tree in recent_trees for directory in tree} - work_tree.keys():
        versions = [tree[directory] for tree in recent_trees if directory in tree]
        has_moved = any(
            files[CONTRACT] == versions[-1][CONTRACT]
            and not find_changed_files(versions, files, retired)
            for other, files in non_symlinks.items()
            if other not in base_tree
        )
        if not has_moved and hash_contract(versions[0]) not in retired:
            changes.add((directory, None))
    return changes


def find_changed_files(versions, files, retired_hashes):
    baselines = [
        version
        for version in versions
        if version[CONTRACT] == files[CONTRACT] or hash_contract(version) not in retired_hashes
    ]
    if not baselines:
        return []
    stale_evaluations = [
        version.get(EVALUATION) for version in versions[: versions.index(baselines[0])]
    ]
    first_contents = {}
    for version in versions:
        if version[CONTRACT] == baselines[0][CONTRACT]:
            first_contents = {
                n: content for n, content in version.items() if content not in stale_evaluations
            } | first_contents
    return [name for name, content in first_contents.items() if files.get(name) != content]


def follow_moves(histories, before, after):
    """Append each moved directory's history to its destination in `histories`.

    The source is the largest removed directory that the destination fully contains, or else
    one that no added directory fully contains.
    """
    removed = sorted(
        before.keys() - after.keys(), key=lambda source: (-len(before[source]), source)
    )
    added = after.keys() - before.keys()

    def is_complete_copy(source, directory):
        return before[source].items() <= after[directory].items()

    for directory in added:
        candidates = [
            source for source in removed if before[source][CONTRACT] == after[directory][CONTRACT]
        ]
        candidates = candidates or [
            s for s in removed if before[s].get(MANIFEST, 0) == after[directory].get(MANIFEST)
        ]
        complete_sources = [source for source in candidates if is_complete_copy(source, directory)]
        unmatched_sources = [
            source for source in candidates if not any(is_complete_copy(source, p) for p in added)
        ]
        for source in (complete_sources + unmatched_sources)[:1]:
            histories[directory] = histories.get(directory, []) + histories[source]


def read_commit_tree(commit):
    tree = {}
    for path in git("ls-tree", "-r", "-z", "--name-only", commit).stdout.split("\0"):
        directory, _, name = path.rpartition("/")
        if name in NAMES:
            command = ["git", "show", f"{commit}:{path}"]
            tree.setdefault(directory, {})[name] = subprocess.check_output(command)
    return tree


def read_directory(directory):
    return {
        name: Path(directory, name).read_bytes() for name in NAMES if Path(directory, name).exists()
    }


def hash_contract(files):
    return hashlib.sha256(files[CONTRACT]).hexdigest()
