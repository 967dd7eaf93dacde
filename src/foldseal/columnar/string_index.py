"""Incremental dictionary encoding of strings, with codes that are stable across batches.

Arrow builds a new hash table in each call, so it would need a whole column in memory.
"""

import threading

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Ints, Mask, find_run_starts, make_chunk_slices

# Every string is padded to the length of the longest.
_MAX_STRING_BYTES = 128
_MAX_ARROW_ENCODE_ROWS = 1 << 18
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MIN_SLOT_BITS, _SLOTS_PER_STRING = 16, 3
# This many strings fit in the CPU cache.
_CHUNK_SIZE = 1 << 15
# Indexed by the number of string bytes in a word: 0xFF, which is never in UTF-8, in the rest.
_PADDING = np.array([(1 << 64) - (1 << 8 * count) for count in range(9)], "<u8")


def is_indexable(values: arrow.Array) -> bool:
    """Return whether `values` are non-null strings that are short enough for a `StringIndex`."""
    if values.type != arrow.STRING_TYPE or values.null_count:
        return False
    return not len(values) or bool(np.diff(arrow.get_offsets(values)).max() <= _MAX_STRING_BYTES)


class StringIndex:
    """Thread-safe hash table from strings to codes, with linear probing.

    Codes are assigned in order of first occurrence, as in Arrow.
    """

    def __init__(self) -> None:
        self.category_count, self._lock = 0, threading.Lock()
        self._category_chunks = [arrow.make_string_array([])]
        # One row per word of a string and one column per code, with spare capacity.
        self._words = np.empty((1, 1), np.uint64)
        # The load factor stays low, because probing ends at a free slot.
        self._slots = np.full(1 << _SLOTS_PER_STRING.bit_length(), -1, np.int32)

    def encode_strings(self, strings: arrow.Array) -> Ints:
        """Return the code of each of `strings`, adding new strings to the index."""
        codes = np.empty(len(strings), np.int32)
        for chunk in make_chunk_slices(len(strings), _CHUNK_SIZE):
            words = _to_words(strings[chunk])
            with self._lock:
                codes[chunk] = self._encode_chunk(strings[chunk], words)
        return codes

    def get_categories(self) -> arrow.Array:
        """Return the distinct strings encoded so far, in code order."""
        with self._lock:
            self._category_chunks = [arrow.concatenate(self._category_chunks)]
            return self._category_chunks[0]

    def _encode_chunk(self, strings: arrow.Array, words: Ints) -> Ints:
        """Return the codes of `strings`, which are packed in `words`. The caller holds the lock."""
        if (missing_word_count := len(self._words) - len(words)) < 0:
            self._resize_table(len(words), self.category_count)
        elif missing_word_count:
            words = np.concatenate(
                [words, np.full((missing_word_count, len(strings)), _PADDING[0])]
            )
        codes = self._find_codes(words)
        if len(new_rows := np.flatnonzero(codes < 0)):
            new_codes, new_categories = arrow.dictionary_encode(arrow.take(strings, new_rows))
            codes[new_rows] = new_codes + self.category_count
            self._append_words(
                words.take(new_rows[find_run_starts(np.maximum.accumulate(new_codes))], axis=1)
            )
            self._category_chunks.append(new_categories)
        return codes

    def _find_codes(self, words: Ints) -> Ints:
        """Return each string's code, or -1. Hash collisions are resolved by comparing `words`."""
        slots = self._hash_to_slots(words)
        codes: Ints = self._slots.take(slots)
        rows = np.flatnonzero(self._find_hash_collisions(codes, words))
        while len(rows):
            slots[rows] += 1
            codes[rows] = probed_codes = self._slots.take(slots[rows], mode="wrap")
            rows = rows[self._find_hash_collisions(probed_codes, words.take(rows, axis=1))]
        return codes

    def _find_hash_collisions(self, codes: Ints, words: Ints) -> Mask:
        """Return a mask of the `codes` that belong to another string than the one in `words`."""
        indices, differs = codes.astype(np.intp), np.zeros(len(codes), bool)
        for stored_word, query_word in zip(self._words, words, strict=True):
            differs |= stored_word.take(indices, mode="clip") != query_word
        return differs & (codes >= 0)

    def _append_words(self, words: Ints) -> None:
        """Store the new strings in `words` under the next codes."""
        new_category_count = self.category_count + words.shape[1]
        if new_category_count > self._words.shape[1]:
            self._resize_table(len(words), new_category_count)
        self._words[:, self.category_count : new_category_count] = words
        self._assign_slots(self.category_count, new_category_count)
        self.category_count = new_category_count

    def _resize_table(self, word_count: int, string_count: int) -> None:
        """Reallocate and rehash the table for `string_count` strings of `word_count` words."""
        slot_count = 1 << max((string_count * _SLOTS_PER_STRING).bit_length(), _MIN_SLOT_BITS)
        old_words, self._words = (
            self._words,
            arrow.allocate_array((word_count, slot_count // _SLOTS_PER_STRING), np.uint64),
        )
        self._words[: len(old_words), : self.category_count] = old_words[:, : self.category_count]
        self._words[len(old_words) :, : self.category_count] = _PADDING[0]
        self._slots = arrow.allocate_array((slot_count,), np.int32)
        self._slots[:] = -1
        for chunk in make_chunk_slices(self.category_count, _CHUNK_SIZE):
            self._assign_slots(chunk.start, chunk.stop)

    def _assign_slots(self, start: int, stop: int) -> None:
        """Assign a slot to each code from `start` to `stop`, using linear probing."""
        codes, slots = np.arange(start, stop), self._hash_to_slots(self._words[:, start:stop])
        while len(codes):
            is_free = self._slots[slots] < 0
            self._slots[slots[is_free]] = codes[is_free]
            unassigned = np.flatnonzero(self._slots[slots] != codes)
            codes, slots = codes[unassigned], (slots[unassigned] + 1) % len(self._slots)

    def _hash_to_slots(self, words: Ints) -> Ints:
        """Return the first slot to probe for each string in `words`."""
        hashes = words[0] * _HASH_MULTIPLIER
        for word in words[1:]:
            hashes ^= hashes >> 29
            hashes += word
            hashes *= _HASH_MULTIPLIER
        hashes >>= 65 - len(self._slots).bit_length()
        slots: Ints = hashes.view(np.int64)
        return slots


def encode_large_array(values: arrow.Array) -> tuple[Ints, arrow.Array]:
    """Return `arrow.dictionary_encode(values)`, in less time and memory at high cardinality."""
    if len(values) <= _MAX_ARROW_ENCODE_ROWS or not is_indexable(values):
        return arrow.dictionary_encode(values)
    index = StringIndex()
    return index.encode_strings(values), index.get_categories()


def _to_words(strings: arrow.Array) -> Ints:
    """Pack `strings` into padded 64-bit words, with one row per word and one column per string."""
    offsets = arrow.get_offsets(strings)
    lengths = np.diff(offsets)
    min_length, max_length = int(lengths.min()), int(lengths.max())
    words = np.empty((max(-(-max_length // 8), 1), len(strings)), np.uint64)
    content = b"".join([arrow.get_string_bytes(strings), bytes(8 * len(words))])
    starts = offsets[:-1] - offsets[0]
    for byte_offset, word in zip(range(0, 8 * len(words), 8), words, strict=True):
        if min_length == max_length:
            raw_word = np.ndarray(len(strings), "<u8", content, byte_offset, (max_length,))
            padding = _PADDING.take(max_length - byte_offset, mode="clip")
        else:
            raw_word = np.ndarray(
                len(content) - byte_offset - 7, "<u8", content, byte_offset, (1,)
            )[starts]
            padding = _PADDING.take(lengths - byte_offset, mode="clip")
        np.bitwise_or(raw_word, padding, out=word)
    return words
