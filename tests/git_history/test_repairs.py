"""Each suggested fix makes `verify` pass, and the hook accepts the repair commit."""

import json
import re
import shutil
from pathlib import Path

import pytest

from git_history.repositories import FROZEN_DIRECTORY, commit_all, git, verify_staged
from support.directories import (
    CONTRACT,
    FOLDS,
    MANIFEST,
    POLICY,
    TABLES,
    edit_bytes,
    hash_file,
    rehash_contract,
)
from support.running import audit


def mask_hashes(text):
    return re.sub(r"\b[0-9a-f]{8,}\b", "<hash>", text)


def convert_to_crlf(text):
    return text.replace(b"\n", b"\r\n")


def convert_to_lf(text):
    return text.replace(b"\r\n", b"\n")


def convert_tables(convert):
    for name in TABLES:
        edit_bytes(FROZEN_DIRECTORY / name, convert)


def add_suggested_attributes(message):
    Path(".gitattributes").write_text("\n".join(re.findall("`([^`]* -text)`", message)))


def renormalize_and_verify(message):
    assert "`git add --renormalize .`" in message
    git("add", ".gitattributes")
    git("add", "--renormalize", ".")
    audit("verify", "--staged").assert_passed()
    git("commit", "-m", "Repair")
    audit("verify").assert_passed()
    for setting in ("true", "false"):
        git("clone", "-c", f"core.autocrlf={setting}", ".", f"../{setting}")
        audit("verify", f"../{setting}").assert_passed()


@pytest.mark.parametrize("is_committed", [False, True])
def test_suggested_fix_repairs_crlf_removed_on_commit(empty_repository, is_committed, snapshot):
    git("config", "core.autocrlf", "true")
    convert_tables(convert_to_crlf)
    edit_bytes(rehash_contract(FROZEN_DIRECTORY) / CONTRACT, lambda text: text + b"\r\n")
    message = verify_staged().get_finding("hash-mismatch")["message"]
    if is_committed:
        commit_all()
    assert "git restore" not in message
    assert mask_hashes(message) == snapshot
    add_suggested_attributes(message)
    renormalize_and_verify(message)


def test_suggested_fix_repairs_crlf_added_on_checkout(repository, monkeypatch):
    git("clone", "-c", "core.autocrlf=true", ".", "../windows")
    monkeypatch.chdir("../windows")
    message = audit("verify").get_finding("hash-mismatch")["message"]
    add_suggested_attributes(message)
    assert "i/lf" in message
    # Positive control for the test above: here the fix does restore the files.
    assert "git restore" in message
    for name in TABLES:
        assert git("ls-files", "--eol", FROZEN_DIRECTORY / name).stdout.startswith("i/lf")
        (FROZEN_DIRECTORY / name).unlink()
        git("restore", FROZEN_DIRECTORY / name)
    renormalize_and_verify(message)


def test_suggested_fix_repairs_committed_crlf(empty_repository, snapshot):
    convert_tables(convert_to_crlf)
    commit_all()
    message = audit("verify").get_finding("hash-mismatch")["message"]
    add_suggested_attributes(message)
    assert mask_hashes(message) == snapshot
    convert_tables(convert_to_lf)
    renormalize_and_verify(message)


def test_restoring_initially_corrupt_table_passes(empty_repository):
    original = (FROZEN_DIRECTORY / MANIFEST).read_bytes()
    (FROZEN_DIRECTORY / MANIFEST).write_bytes(original[:-40])
    commit_all()
    (FROZEN_DIRECTORY / MANIFEST).write_bytes(original)
    verify_staged().assert_passed()
    audit("verify").assert_passed()


def test_replacing_invalid_policy_with_default_passes(empty_repository):
    audit("folds", FROZEN_DIRECTORY).assert_passed()
    edit_bytes(
        FROZEN_DIRECTORY / POLICY, lambda text: json.dumps(json.loads(text), indent=1).encode()
    )
    edit_bytes(FROZEN_DIRECTORY / FOLDS, lambda text: text[:-9])
    commit_all()
    for name in (POLICY, FOLDS):
        (FROZEN_DIRECTORY / name).unlink()
    audit("folds", FROZEN_DIRECTORY).assert_passed()
    verify_staged().assert_passed()
    commit_all()
    audit("verify", "--against", "HEAD~").assert_passed()


def test_replacing_valid_plan_requires_pin(empty_repository):
    copy = shutil.copytree(FROZEN_DIRECTORY, Path("../elsewhere"))
    for directory, fold_count in ((FROZEN_DIRECTORY, 2), (copy, 3)):
        policy = {
            "schema_version": "2",
            "name": "mine",
            "construction": "purged-k-fold",
            "folds": fold_count,
        }
        Path("../policy.json").write_text(json.dumps(policy))
        audit("folds", directory, "--policy", "../policy.json").assert_passed()
    commit_all()
    # On Windows, `git add` may skip a file whose mtime and size are unchanged.
    shutil.copytree(copy, FROZEN_DIRECTORY, copy_function=shutil.copyfile, dirs_exist_ok=True)
    assert verify_staged().rules == {"frozen-changed"}
    verify_staged(
        "--policy-sha256", hash_file(FROZEN_DIRECTORY / "mine-policy-v2.json")
    ).assert_passed()
