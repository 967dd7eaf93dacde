"""Reduced size thresholds, so that small tables exercise the code paths for large ones."""

from contextlib import contextmanager

import pytest

from foldseal import files
from foldseal.artifacts import store
from foldseal.columnar import arrays, parallel_arrays, string_index, threads
from foldseal.tables.io import column, table, writers
from foldseal.tables.parsing import datetime_columns, datetime_patterns


@contextmanager
def use_small_chunks():
    """Patch every chunk size and row threshold to a small value within the context."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK_BYTES", 1024)
        patch.setattr(table, "_MAX_BATCH_ROWS", 16)
        patch.setattr(column, "_MAX_UNCOMPACTED_VALUES", 2)
        patch.setattr(string_index, "_MAX_ARROW_ENCODE_ROWS", 3)
        patch.setattr(string_index, "_CHUNK_SIZE", 7)
        patch.setattr(string_index, "_MIN_SLOT_BITS", 2)
        patch.setattr(datetime_patterns, "_CHUNK_SIZE", 11)
        patch.setattr(datetime_columns, "_CHUNK_SIZE", 13)
        patch.setattr(datetime_columns, "_MAX_DEDUPLICATED_TIMESTAMPS", 5)
        patch.setattr(arrays, "_CHUNK_SIZE", 19)
        patch.setattr(threads, "_MAX_SERIAL_ROWS", 60)
        patch.setattr(threads, "_MIN_PARALLEL_BYTES", 0)
        patch.setattr(parallel_arrays, "_TAKE_CHUNK_SIZE", 23)
        patch.setattr(parallel_arrays, "_SORT_CHUNK_SIZE", 17)
        patch.setattr(writers, "_MAX_PREFORMATTED_VALUES", 1)
        patch.setattr(writers, "_CHUNK_ROWS", 50)
        patch.setattr(store, "_MAX_UNSYNCED_BYTES", 1024)
        yield
