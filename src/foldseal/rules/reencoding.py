"""Diagnosis of hash mismatches caused by git, editors or spreadsheets."""

import codecs
import hashlib
import re
from collections.abc import Callable
from itertools import product
from typing import IO

from foldseal.files import BLOCK_BYTES, iter_blocks
from foldseal.tables.io.csv_header import LFS_POINTER_PREFIX

_GITATTRIBUTES_REMEDIATION = "Add `project-* -text` and `*-v[12].json -text` to .gitattributes."
_RESTORE_LF_REMEDIATION = (
    f"{_GITATTRIBUTES_REMEDIATION} If `git ls-files --eol` shows i/lf for the file, git has the "
    "original: delete the file and `git restore` it. Otherwise convert it back to LF. Then run "
    "`git add --renormalize .`"
)
# Git converted the file when it was added, so only a work tree has the original bytes.
_RESTORE_CRLF_REMEDIATION = (
    f"{_GITATTRIBUTES_REMEDIATION} Then run `git add --renormalize .` in the work tree that still "
    "has the original, and commit. If none has it, convert the file back to CRLF first."
)
# Matches ISO dates, long numbers and comma delimiters after a spreadsheet has rewritten them.
_SPREADSHEET_PATTERN = re.compile(rb"\d[/.]\d\d?[/.]\d|\dE\+\d|\A[^\r\n,]*;")


def detect_reencoding(stream: IO[bytes], expected_sha256: str) -> tuple[str, str] | None:
    """Return (cause, remediation) if `stream` is an LFS pointer or was re-encoded, else None.

    A re-encoding is a change of line endings, BOM or final newline whose reversal produces
    `expected_sha256`.
    """
    head = stream.read(BLOCK_BYTES)
    if head.startswith(LFS_POINTER_PREFIX):
        return (
            "The file is a Git LFS pointer, not the stored object.",
            "Install Git LFS and run `git lfs pull`.",
        )
    has_bom = head.startswith(codecs.BOM_UTF8)
    actual_bom, alternative_bom = (codecs.BOM_UTF8, b"") if has_bom else (b"", codecs.BOM_UTF8)
    bom_changes = {
        actual_bom: "",
        alternative_bom: f"a byte-order mark (BOM) was {_describe_change(has_bom)}",
    }
    convert: Callable[[bytes], bytes] = _to_lf if b"\r" in head else _to_crlf
    direction = "from LF to CRLF or CR" if b"\r" in head else "from CRLF to LF"
    candidates = [_CandidateHasher(*choice) for choice in product(bom_changes, (False, True))]
    stream.seek(len(actual_bom))
    for block in iter_blocks(stream):
        converted = convert(block)
        for candidate in candidates:
            candidate.update_hash(converted if candidate.converts_newlines else block)
    attempts = (
        (candidate, candidate.find_final_newline_change(expected_sha256))
        for candidate in candidates
    )
    matches = [
        (candidate, newline_change)
        for candidate, newline_change in attempts
        if newline_change is not None
    ]
    if not matches:
        return None
    # In a one-line file, a converted line ending also matches as a changed final newline.
    candidate, newline_change = min(matches, key=lambda match: bool(match[1]))
    line_ending_change = (
        f"its line endings were converted {direction}" if candidate.converts_newlines else ""
    )
    changes = " and ".join(
        filter(None, (line_ending_change, bom_changes[candidate.bom], newline_change))
    )
    remediation = "Restore the original file. Saving it in an editor can change its bytes."
    if line_ending_change:
        remediation = _RESTORE_LF_REMEDIATION if b"\r" in head else _RESTORE_CRLF_REMEDIATION
    return f"The content is the same, but {changes}.", remediation


def diagnose_hash_mismatch(stream: IO[bytes], expected_sha256: str) -> tuple[str, str]:
    """Return the likely cause and remediation if `stream` does not match `expected_sha256`."""
    head = stream.read(4096)
    stream.seek(0)
    if diagnosis := detect_reencoding(stream, expected_sha256):
        return diagnosis
    remediation = "Restore the registered file; do not edit the hash to match."
    if _SPREADSHEET_PATTERN.search(head) and not head.startswith(b"{"):
        cause = "Its date, number or delimiter format suggests that a spreadsheet re-saved it."
        return cause, remediation
    return "Its content has changed.", remediation


class _CandidateHasher:
    """An incremental hash that buffers trailing newlines, so that other endings can be tested."""

    def __init__(self, bom: bytes, converts_newlines: bool) -> None:
        self.bom, self.converts_newlines = bom, converts_newlines
        self._digest, self._trailing_newlines = hashlib.sha256(bom), b""

    def update_hash(self, block: bytes) -> None:
        """Hash `block`, except for its trailing newlines."""
        if body := block.rstrip(b"\r\n"):
            self._digest.update(self._trailing_newlines)
            self._digest.update(body)
            self._trailing_newlines = b""
        self._trailing_newlines = (self._trailing_newlines + block[len(body) :])[-BLOCK_BYTES:]

    def find_final_newline_change(self, expected_sha256: str) -> str | None:
        """Describe the final newline change that makes the hash equal `expected_sha256`.

        Return an empty string if the hash matches without a change, and None if no ending matches.
        """
        for ending in (self._trailing_newlines, b"", b"\n", b"\r\n", b"\n\n", b"\r\n\r\n"):
            digest = self._digest.copy()
            digest.update(ending)
            if digest.hexdigest() == expected_sha256:
                was_added = len(ending) < len(self._trailing_newlines)
                return (
                    ""
                    if ending == self._trailing_newlines
                    else f"a final newline was {_describe_change(was_added)}"
                )
        return None


def _to_lf(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _to_crlf(block: bytes) -> bytes:
    return block.replace(b"\n", b"\r\n")


def _describe_change(was_added: bool) -> str:
    return "added" if was_added else "removed"
