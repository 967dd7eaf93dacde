"""Plan format 1, which lists every fold's keys in the same bytes as the course's script.

The module implements the interface that all plan formats share.
"""

import hashlib
import mmap
import operator
import re
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import takewhile

import numpy as np
import orjson

from foldseal.artifacts import documents, layout
from foldseal.artifacts.contract import Contract
from foldseal.artifacts.store import Chunk, OutputFile
from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, find_indices, make_chunk_slices
from foldseal.columnar.threads import map_in_background_thread, map_in_threads
from foldseal.course.contract import COURSE_ID, supports_format_1
from foldseal.dataset.dataset import Dataset, DictionaryColumn, require_not_none
from foldseal.dataset.purge import find_purge_violations
from foldseal.dataset.selection import (
    IndexSelection,
    RangeSelection,
    RowSelection,
    mask_to_selection,
)
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_count, truncate_value
from foldseal.results.result import MAX_EXAMPLES, FileDifference
from foldseal.splitters.base import PlanDraft, Policy, SplitterMismatch
from foldseal.tables.parsing.numbers import NUMBER_REGEX
lazy from foldseal.course.policy import parse_policy as parse_course_policy

_CHUNK_ROWS = 1 << 14


_KEY_PATTERN = re.compile(
    rb'\[\s*("(?:[^"\\]|\\.){0,9999}"|-?\d{1,20})\s*,\s*("[^"\\]{0,40}")\s*\]'
)
# Above this many unmatched bytes, the differences of a side are not listed by key.
_MAX_UNMATCHED_BYTES = 8 << 20

# An id, which is text or an integer, and a date.
_Key = tuple[str | int, str]


NAME = layout.COURSE_PLAN
LISTS_KEYS = True
BINDS_CONTRACT = False
IS_PRESCRIBED = True
CONTRACT_ID_HINT = (
    " The course's script ignores the contract's contract_id, and writes a fixed one."
)

# Ids that pandas, and so the course's script, reads as numbers or as missing.
_NUMBER_PATTERN = f"{NUMBER_REGEX}|(?i:true|false)"
_MISSING_VALUE_PATTERN = r"(?i:n/?a|#n/a|<na>|-?nan|null|none)"


@frozen_dataclass
class SerializedFold:
    """One fold, with the keys of each side as chunks of JSON."""

    id: str
    fit_chunks: list[Chunk]
    score_chunks: list[Chunk]
    label_date_max: str
    prediction_date_min: str

    def iter_chunks(self, sha256: str | None = None) -> Iterator[Chunk]:
        """Yield the fold's JSON with sorted keys. Its hash covers the JSON without `sha256`."""
        yield b'{"fit_keys":['
        yield from self.fit_chunks
        yield f'],"fit_label_date_max":"{self.label_date_max}","fold_id":"{self.id}",'.encode()
        if sha256:
            yield f'"fold_sha256":"{sha256}",'.encode()
        yield b'"score_keys":['
        yield from self.score_chunks
        yield f'],"score_prediction_date_min":"{self.prediction_date_min}"}}'.encode()


class KeySerializer:
    """A serializer that renders each key once, and shares the text of row ranges between folds."""

    def __init__(self, train: Dataset) -> None:
        times = require_not_none(train.times)
        self._row_count, self._codes = train.row_count, (train.ids[0].codes, times.time_codes)
        dates = arrow.wrap_strings('"', times.format_axis(), '"],')
        self._renderer = arrow.RowRenderer([_render_key_prefixes(train.ids[0]), dates])
        self._chunks = make_chunk_slices(train.row_count, _CHUNK_ROWS)
        arrow.release_memory()
        # Copying to `bytes` reuses heap memory that the rules freed. Keeping Arrow's buffers would
        # raise peak memory.
        self._rendered_chunks = list(map(bytes, map_in_threads(self._render_rows, self._chunks)))

    def serialize_rows(self, rows: RowSelection) -> list[Chunk]:
        """Return the comma-separated JSON keys of `rows`."""
        mask = rows.to_mask(self._row_count)
        chunks: list[Chunk] = []
        for chunk_slice, text in zip(self._chunks, self._rendered_chunks, strict=True):
            if mask[chunk_slice].all():
                chunks.append(text)
            elif mask[chunk_slice].any():
                chunks += self._serialize_partial_chunk(
                    chunk_slice, text, mask_to_selection(mask[chunk_slice])
                )
        chunks[-1] = chunks[-1][:-1]  # The last key has no comma after it.
        return chunks

    def _serialize_partial_chunk(
        self, chunk_slice: slice, text: bytes, rows: IndexSelection | RangeSelection
    ) -> list[Chunk]:
        """Return the keys of `rows` within `chunk_slice`, as views of `text` where possible."""
        if isinstance(rows, IndexSelection):
            return [bytes(self._render_rows(rows.indices + chunk_slice.start))]
        offsets = self._renderer.compute_row_offsets([codes[chunk_slice] for codes in self._codes])
        byte_ranges = RangeSelection(offsets[rows.starts], offsets[rows.stops])
        return [memoryview(text)[byte_range] for byte_range in byte_ranges.to_slices()]

    def _render_rows(self, rows: Ints | slice) -> memoryview:
        return self._renderer([codes[rows] for codes in self._codes])


def serialize_folds(draft: PlanDraft) -> list[SerializedFold]:
    """Serialize every fold of `draft`."""
    serializer = KeySerializer(draft.train)
    return [
        SerializedFold(
            split.id,
            serializer.serialize_rows(split.fit),
            serializer.serialize_rows(require_not_none(split.score)),
            entry["label_date_max"],
            entry["prediction_date_min"],
        )
        for split, entry in zip(draft.splits, map(orjson.loads, draft.entries), strict=True)
    ]


def find_key_differences(
    stored: mmap.mmap, folds: list[SerializedFold], train: Dataset
) -> Iterator[FileDifference]:
    """Yield the differences between `stored` and the rebuilt `folds`.

    The file is never loaded into memory as a whole.
    """
    regions = _iter_key_ranges(stored)
    for fold in folds:
        for side, chunks in (("fit", fold.fit_chunks), ("score", fold.score_chunks)):
            if (region := next(regions, None)) is None:
                yield FileDifference(f"The file ends before the {side} keys of {fold.id}.", fold.id)
                return
            unmatched = _find_unmatched_bytes(stored, region, chunks)
            # Release the pages that were read, which would otherwise count as resident memory.
            if sys.platform != "win32":
                stored.madvise(mmap.MADV_DONTNEED)
            if unmatched is None:
                yield FileDifference(
                    f"The {side} keys of {fold.id} differ in value or order, in more than "
                    f"{_MAX_UNMATCHED_BYTES >> 20} MiB.",
                    fold.id,
                )
            elif difference := _describe_difference(
                fold, side, _parse_keys(unmatched[0]), _parse_keys(unmatched[1]), train
            ):
                yield difference
    if next(regions, None):
        yield FileDifference(f"The file has more than the {len(folds)} folds of its policy.")


@frozen_dataclass
class FoldFile:
    """A rebuilt fold file of format 1."""

    output: OutputFile
    _train: Dataset
    _folds: list[SerializedFold]
    _hashes: list[Future[str]]

    def iter_fold_hashes(self) -> Iterator[str]:
        return (future.result() for future in self._hashes)

    def find_differences(self, stored: mmap.mmap) -> Iterator[FileDifference]:
        return find_key_differences(stored, self._folds, self._train)


def parse_policy(document: dict[str, object], file: str | None) -> Policy:
    """Validate `document` as a policy of format 1."""
    return parse_course_policy(document, file)


def build_default_policy(contract: Contract) -> dict[str, object]:
    """Return the policy that the course's script writes."""
    return {
        "schema_version": "1",
        "construction": "expanding-date-blocks",
        "date_block_count": 6,
        "source_split": "train",
        "key_columns": ["order_book_id", "prediction_date"],
        "sort_columns": ["prediction_date", "order_book_id"],
        "purge_rule": "fit.label_date < min(score.prediction_date)",
        "consumers": ["M06", "M07", "M08", "M09"],
    }


def find_format_mismatch(contract: Contract) -> SplitterMismatch | None:
    """Return why format 1 does not apply to `contract`, or None if it does."""
    if supports_format_1(contract):
        return None
    return SplitterMismatch(
        "A policy of format 1 requires the course's columns, dates and three splits.",
        "Remove --policy, or use a policy of format 2 such as expanding-date-blocks.",
    )


def build_fold_file(draft: PlanDraft) -> FoldFile:
    """Return the fold file of `draft`."""
    folds = serialize_folds(draft)
    output, hashes = _build_output(folds, draft)
    return FoldFile(output, draft.train, folds, hashes)


def get_compatibility_hint(contract: Contract, train: Dataset) -> str:
    """Return a hint on why the course script's output for `train` would differ.

    Return an empty string if there is no such reason.
    """
    ids, causes = train.ids[0], []
    if contract.contract_id != COURSE_ID:
        causes.append(f"hard-codes the contract_id {COURSE_ID}, which differs from this contract's")
    if ids.had_spaces:
        causes.append("keeps the spaces around ids, which Foldseal strips")
    if not ids.is_integer and arrow.match_regex(ids.categories, _NUMBER_PATTERN).all():
        causes.append(
            "reads ids such as 000001 as numbers, losing leading zeros; Foldseal reads strings"
        )
    elif arrow.match_regex(ids.categories, _MISSING_VALUE_PATTERN).any():
        causes.append("reads ids such as NA as missing; Foldseal reads strings")
    if not causes:
        return ""
    return f" If the course's script wrote the file, note that the script {' and '.join(causes)}."


class _FoldHasher:
    """A hasher that resumes from the hash state of the prefix shared with the previous fold."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []
        self._states = [hashlib.sha256()]

    def __call__(self, fold: SerializedFold) -> str:
        previous_chunks, self._chunks = self._chunks, [*fold.iter_chunks(), b"\n"]
        shared_count = sum(
            takewhile(bool, map(operator.is_, previous_chunks, self._chunks, strict=False))
        )
        del self._states[shared_count + 1 :]
        for chunk in self._chunks[shared_count:]:
            self._states.append(self._states[-1].copy())
            self._states[-1].update(chunk)
        return self._states[-1].hexdigest()


def _build_output(
    folds: list[SerializedFold], draft: PlanDraft
) -> tuple[OutputFile, list[Future[str]]]:
    """Return the fold file, and a future of each fold's hash."""
    policy, hashes = draft.policy.document, map_in_background_thread(_FoldHasher(), folds)
    trailer = {
        "manifest_sha256": policy["manifest_sha256"],
        "policy_sha256": draft.policy_sha256,
        "schema_version": "1",
    }

    def iter_file_chunks() -> Iterator[Chunk]:
        yield b'{"contract_id":%b,"folds":[' % documents.to_compact_json(policy["contract_id"])
        for index, fold in enumerate(folds):
            if index:
                yield b","
            yield from fold.iter_chunks(hashes[index].result())
        yield b"]," + documents.to_canonical_json(trailer)[1:]

    return OutputFile.from_chunks(
        layout.get_plan_files(layout.COURSE_PLAN)[1], iter_file_chunks
    ), hashes


def _render_key_prefixes(ids: DictionaryColumn) -> arrow.Array:
    """Return the JSON of a key up to its date, such as `["A",`, for each distinct id."""
    if ids.is_integer:
        return arrow.wrap_strings("[", ids.categories, ",")
    needs_escaping = arrow.match_any_byte(ids.categories, bytes(range(32)) + b'"\\')
    names = arrow.take(ids.categories, np.flatnonzero(needs_escaping)).to_pylist()
    escaped = arrow.make_string_array(
        f"[{documents.to_compact_json(name).decode()}," for name in names
    )
    return arrow.replace_with_mask(
        arrow.wrap_strings('["', ids.categories, '",'), needs_escaping, escaped
    )


def _iter_key_ranges(stored: mmap.mmap) -> Iterator[tuple[int, int]]:
    """Yield the byte range that follows each "fit_keys" and "score_keys"."""
    offset = _find_next_key_list(stored, 0)
    while offset < len(stored):
        next_offset = _find_next_key_list(stored, offset + 1)
        yield stored.find(b"[", offset) + 1, next_offset
        offset = next_offset


def _find_next_key_list(stored: mmap.mmap, start: int) -> int:
    """Return the offset of the next `_keys":` from `start`, or the file size if there is none."""
    while (offset := stored.find(b"_keys", start)) >= 0:
        if stored[offset + 5 : offset + 7] == b'":':
            return offset
        start = offset + 1
    return len(stored)


def _find_unmatched_bytes(
    stored: mmap.mmap, region: tuple[int, int], chunks: list[Chunk]
) -> tuple[bytes, bytes] | None:
    """Return the stored and the rebuilt bytes that remain after removing matching `chunks`.

    Return None if they exceed `_MAX_UNMATCHED_BYTES`.
    """
    cursor, end = region
    actual, expected, skipped_bytes = bytearray(), bytearray(), 0
    for chunk in map(bytes, chunks):
        offset = cursor
        if stored[cursor : cursor + len(chunk)] != chunk:
            offset = stored.find(
                chunk, cursor, min(end, cursor + skipped_bytes + len(chunk) + (1 << 20))
            )
        if offset < 0:
            expected += chunk
            skipped_bytes += len(chunk)
        else:
            actual += stored[cursor:offset]
            cursor, skipped_bytes = offset + len(chunk), 0
        if len(expected) + len(actual) > _MAX_UNMATCHED_BYTES:
            return None
    if end - cursor > _MAX_UNMATCHED_BYTES:
        return None
    return bytes(actual + stored[cursor:end]), bytes(expected)


def _parse_keys(text: bytes) -> Counter[_Key]:
    """Count the keys in `text`, skipping invalid JSON."""
    keys: Counter[_Key] = Counter()
    for name, date in _KEY_PATTERN.findall(text):
        with suppress(orjson.JSONDecodeError):
            keys[orjson.loads(name), orjson.loads(date)] += 1
    return keys


def _describe_difference(
    fold: SerializedFold,
    side: str,
    actual: Counter[_Key],
    expected: Counter[_Key],
    train: Dataset,
) -> FileDifference | None:
    """Return the keys added to and removed from one `side` of `fold`, or None if none are."""
    added, removed = list((actual - expected).elements()), list((expected - actual).elements())
    if not added and not removed:
        return None
    problem = (
        f"The {side} keys of {fold.id} differ: {format_count(len(added), 'key')} added, "
        f"{len(removed):,} removed. {_describe_leaks(fold, side, added, train)}"
    )
    examples = [
        f"{change} ({truncate_value(str(name))}, {date})"
        for change, keys in (("added", added), ("removed", removed))
        for name, date in keys[:MAX_EXAMPLES]
    ]
    return FileDifference(problem, fold.id, len(added) + len(removed), tuple(examples))


def _describe_leaks(fold: SerializedFold, side: str, added: list[_Key], train: Dataset) -> str:
    """Return a message that states whether the keys `added` to `side` of `fold` leak."""
    times = require_not_none(train.times)
    date_codes = arrow.find_indices(
        arrow.make_string_array(date for _, date in added), times.format_axis()
    )
    id_codes = arrow.find_indices(
        arrow.make_string_array(str(name) for name, _ in added), train.ids[0].categories
    )
    key_codes = train.compute_key_codes()
    added_key_codes = (
        np.maximum(date_codes, 0) * np.int64(len(train.ids[0].categories)) + id_codes
    ).astype(key_codes.dtype)
    rows = find_indices(added_key_codes, key_codes)
    in_train = (date_codes >= 0) & (id_codes >= 0) & (rows >= 0)
    if side == "fit":
        crosses_boundary = find_purge_violations(
            times.axis[times.label_time_codes[rows]], np.datetime64(fold.prediction_date_min)
        )
    else:
        crosses_boundary = find_purge_violations(
            np.datetime64(fold.label_date_max), times.axis[times.time_codes[rows]]
        )
    sentences = []
    if leaking_count := np.count_nonzero(crosses_boundary & in_train):
        sentences.append(
            f"Leak: {format_count(leaking_count, 'added key')} past the purge boundary."
        )
    if unknown_count := np.count_nonzero(~in_train):
        sentences.append(
            f"Possible leak: {format_count(unknown_count, 'added key')} not in the train split."
        )
    return " ".join(sentences) or "No label crosses the purge boundary."
