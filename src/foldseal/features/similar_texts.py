"""Detection of long texts that share most of their shingles, in time linear in their size.

A shingle is a run of three words. Texts that share several of their smallest shingle hashes are
candidates, and the shingles of each candidate pair are then compared exactly.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from foldseal.columnar import arrow
from foldseal.columnar.arrays import (
    Floats,
    Ints,
    Mask,
    argsort_stable,
    expand_ranges,
    find_run_starts,
    make_chunk_slices,
    sample_indices,
    unique,
)
from foldseal.features.encoding import (
    get_file_path_mask,
    get_free_text_mask,
    hash_strings,
    update_row_hashes,
)
from foldseal.features.matrix import FeatureMatrix
from foldseal.features.occurrences import (
    count_values,
    is_in_sorted,
)
from foldseal.frozen_dataclass import identity_dataclass

type Shingles = NDArray[np.uint32]

_SHINGLE_WORDS = 3
# A text with fewer uncommon shingles is not compared.
_MIN_SHINGLES = 20
_SKETCH_SIZE, _MIN_SHARED_SKETCH_HASHES, _MAX_ROWS_PER_HASH = 16, 2, 4
# A shingle is common if it occurs in more than this fraction and this count of the sampled texts.
_COMMON_FRACTION, _COMMON_COUNT = 0.05, 10
_COLUMN_SAMPLE_SIZE, _MIN_TEXT_FRACTION = 256, 0.1
_CHUNK_ROWS, _CHUNK_BYTES = 2048, 1 << 20
_LEAD_BYTE_OF_CJK = 0xE3
_IS_WORD_BYTE = np.array([byte >= 128 or chr(byte).isalnum() for byte in range(256)])
_NON_ASCII_SEPARATOR_REGEX = r"[\x{a0}-\x{bf}\x{2000}-\x{206f}\x{3000}-\x{303f}\x{ff0c}]"


def find_text_columns(features: FeatureMatrix) -> tuple[list[int], list[int]]:
    """Return the columns of `features` that have free text, and those that have file paths."""
    rows = sample_indices(features.row_count, _COLUMN_SAMPLE_SIZE)
    text_columns, path_columns = [], []
    for column in features.column_indices:
        sample = features[column][rows]
        if not (is_text := get_free_text_mask(sample)).any():
            continue
        if get_file_path_mask(sample).mean() > 0.5:
            path_columns.append(column)
        elif is_text.mean() >= _MIN_TEXT_FRACTION:
            # A text that many rows repeat describes a category or an entity, not a row.
            values = features[column]
            tokens = values[get_free_text_mask(values)]
            if 2 * len(unique(tokens)) >= len(tokens):
                text_columns.append(column)
    return text_columns, path_columns


@identity_dataclass
class ShingleIndex:
    """The sorted, distinct shingle hashes of each row: `hashes` from `starts` to `stops`."""

    hashes: Shingles
    starts: Ints
    stops: Ints

    @classmethod
    def from_batches(cls, batches: Iterable[arrow.Array], source_rows: Ints) -> ShingleIndex:
        """Index the uncommon shingles of the texts at `source_rows` in `batches`."""
        hashes, counts = _collect_shingles(batches)
        stops = np.cumsum(counts)
        common_hashes = _find_common_shingles(
            cls(hashes, (stops - counts)[source_rows], stops[source_rows])
        )
        if len(common_hashes):
            _remove_shingles(hashes, counts, common_hashes)
            stops = np.cumsum(counts)
        return cls(hashes, (stops - counts)[source_rows], stops[source_rows])

    def find_similar_rows(
        self, is_fit: Mask, is_held_out: Mask, entity_codes: Ints | None
    ) -> tuple[Ints, Ints, Floats]:
        """Return the sorted rows of `is_held_out` that are similar to a row of `is_fit`.

        Also return the matching fit row and the shingle containment for each. Rows with the same
        code in `entity_codes` are not compared.
        """
        is_long = self.stops - self.starts >= _MIN_SHINGLES
        fit_rows, fit_hashes = self._get_sketches(np.flatnonzero(is_fit & is_long))
        order = argsort_stable(fit_hashes)
        fit_rows, fit_hashes = fit_rows[order], fit_hashes[order]
        held_out_rows, row_count = np.flatnonzero(is_held_out & is_long), len(is_fit)
        best_pairs = [np.empty(0, np.int64)]
        for chunk in make_chunk_slices(len(held_out_rows), _CHUNK_ROWS):
            rows, hashes = self._get_sketches(held_out_rows[chunk])
            starts = np.searchsorted(fit_hashes, hashes)
            stops = np.searchsorted(fit_hashes, hashes, "right")
            stops = np.minimum(stops, starts + _MAX_ROWS_PER_HASH)
            rows, partners = np.repeat(rows, stops - starts), fit_rows[expand_ranges(starts, stops)]
            pair_codes = rows * row_count + partners
            if entity_codes is not None:
                pair_codes = pair_codes[entity_codes[rows] != entity_codes[partners]]
            best_pairs.append(_select_best_pairs(pair_codes, row_count))
        rows, partners = np.divmod(np.concatenate(best_pairs), row_count)
        fractions = map(self._compute_containment, rows.tolist(), partners.tolist(), strict=True)
        return rows, partners, np.fromiter(fractions, np.float64, len(rows))

    def _get_sketches(self, rows: Ints) -> tuple[Ints, Shingles]:
        """Return the `_SKETCH_SIZE` smallest hashes of each of `rows`, and the row of each hash."""
        starts = self.starts[rows]
        hashes = self.hashes[expand_ranges(starts, starts + _SKETCH_SIZE)]
        return np.repeat(rows, _SKETCH_SIZE), hashes

    def _compute_containment(self, row: int, other_row: int) -> float:
        """Return the fraction of the shingles of `row` that `other_row` has."""
        hashes = self.hashes[self.starts[row] : self.stops[row]]
        other_hashes = self.hashes[self.starts[other_row] : self.stops[other_row]]
        return int(np.count_nonzero(is_in_sorted(hashes, other_hashes))) / len(hashes)


def _select_best_pairs(pair_codes: Ints, row_count: int) -> Ints:
    """Return the most frequent of the `pair_codes` of each held-out row."""
    codes, counts = count_values(pair_codes)
    is_candidate = counts >= _MIN_SHARED_SKETCH_HASHES
    codes, counts = codes[is_candidate], counts[is_candidate]
    codes = codes[np.lexsort((-counts, codes // row_count))]
    best_codes: Ints = codes[find_run_starts(codes // row_count)]
    return best_codes


def _find_common_shingles(index: ShingleIndex) -> Shingles:
    """Return the sorted hashes that many of a sample of the texts in `index` share."""
    rows = np.flatnonzero(index.stops > index.starts)
    rows = rows[sample_indices(len(rows))]
    hashes, counts = count_values(
        index.hashes[expand_ranges(index.starts[rows], index.stops[rows])]
    )
    max_count = max(2, min(_COMMON_COUNT, len(rows) / 2), _COMMON_FRACTION * len(rows))
    return hashes[counts > max_count]


def _remove_shingles(hashes: Shingles, counts: Ints, common_hashes: Shingles) -> None:
    """Remove `common_hashes` from `hashes` in place, and update the `counts` of each text."""
    read_offset = write_offset = 0
    for chunk in make_chunk_slices(len(counts), _CHUNK_ROWS):
        rows = np.repeat(np.arange(chunk.stop - chunk.start), counts[chunk])
        chunk_hashes = hashes[read_offset : read_offset + len(rows)]
        is_retained = ~is_in_sorted(chunk_hashes, common_hashes)
        retained_hashes = chunk_hashes[is_retained]
        hashes[write_offset : write_offset + len(retained_hashes)] = retained_hashes
        counts[chunk] = np.bincount(rows[is_retained], minlength=chunk.stop - chunk.start)
        read_offset, write_offset = read_offset + len(rows), write_offset + len(retained_hashes)


def _collect_shingles(batches: Iterable[arrow.Array]) -> tuple[Shingles, Ints]:
    """Return the concatenated shingle hashes of the texts in `batches`, and each text's count."""
    # A `bytearray` grows in place, whereas concatenation would double the peak memory.
    buffer, counts = bytearray(), []
    for batch in batches:
        for texts in _iter_text_chunks(arrow.to_strings(batch)):
            hashes, chunk_counts = _compute_shingles(texts)
            buffer += hashes.data
            counts.append(chunk_counts)
    return np.frombuffer(buffer, np.uint32), np.concatenate(counts)


def _iter_text_chunks(texts: arrow.Array) -> Iterator[arrow.Array]:
    """Yield slices of `texts` with about `_CHUNK_BYTES` each."""
    starts = np.flatnonzero(find_run_starts(arrow.get_offsets(texts)[:-1] // _CHUNK_BYTES)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(texts)], strict=True):
        yield texts[start:stop]


def _compute_shingles(texts: arrow.Array) -> tuple[Shingles, Ints]:
    """Return the sorted, distinct shingle hashes of each of `texts`, and each text's count."""
    # A word and its separator have at least two bytes.
    long_rows = np.flatnonzero(np.diff(arrow.get_offsets(texts)) > 2 * _MIN_SHINGLES)
    word_hashes, word_rows = _hash_words(arrow.take(texts, long_rows))
    shingle_count = max(len(word_rows) - _SHINGLE_WORDS + 1, 0)
    hashes = np.zeros(shingle_count, np.uint64)
    for offset in range(_SHINGLE_WORDS):
        hashes = update_row_hashes(hashes, word_hashes[offset : offset + shingle_count])
    rows = word_rows[:shingle_count]
    packed = long_rows[rows] << 32 | (hashes >> np.uint64(32)).view(np.int64)
    packed = unique(packed[rows == word_rows[_SHINGLE_WORDS - 1 :]])
    return packed.astype(np.uint32), np.bincount(packed >> 32, minlength=len(texts))


def _hash_words(texts: arrow.Array) -> tuple[Floats, Ints]:
    """Return the hash of each word in `texts`, and the index of its text.

    Chinese and Japanese have no spaces, so each of their characters counts as a word.
    """
    if not len(texts):
        return np.empty(0), np.empty(0, np.intp)
    if np.frombuffer(arrow.get_string_bytes(texts), np.uint8).max() >= 128:
        texts = arrow.replace_regex(texts, _NON_ASCII_SEPARATOR_REGEX, " ")
    texts = arrow.wrap_strings(" ", arrow.call_kernel("utf8_lower", texts), "")
    content = np.frombuffer(arrow.get_string_bytes(texts), np.uint8)
    is_word_byte = _IS_WORD_BYTE[content]
    is_start = is_word_byte & find_run_starts(is_word_byte) | (content >= _LEAD_BYTE_OF_CJK)
    if not is_start.any():
        return np.empty(0), np.empty(0, np.intp)
    word_bytes = content[is_word_byte]
    offsets = np.append(np.flatnonzero(is_start[is_word_byte]), len(word_bytes))
    word_counts = np.diff(np.searchsorted(np.flatnonzero(is_start), arrow.get_offsets(texts)))
    hashes = hash_strings(arrow.from_bytes(word_bytes, offsets))
    return hashes.view(np.float64), np.repeat(np.arange(len(texts)), word_counts)
