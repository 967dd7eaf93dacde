"""Validation that a splitter's input has the row order that its indices refer to.

Applied to rows in a different order, the indices produce leaking folds, and no later step would
detect that.
"""

from typing import Self

import numpy as np

from foldseal.artifacts.contract import Contract
from foldseal.columnar.arrays import Ints, Mask
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.selection import IndexSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.model_selection.alignment import KeyedFrame, KeySource
from foldseal.model_selection.label_comparison import (
    find_permuted_labels,
)
from foldseal.results.result import FindingError
from foldseal.tables.frames.base import FrameAdapter, PandasIndex
from foldseal.tables.frames.dispatch import from_native
from foldseal.tables.io.column_names import find_present_columns

_SAMPLE_ROW_COUNT = 1024
_ROW_ORDER_REMEDIATION = "Call plan.cv on the frame passed as X, after any sorting."


@identity_dataclass
class RowOrderValidator:
    """Validator of `X` and `y` against the row order of the frame passed to `Plan.cv`."""

    contract: Contract
    dataset_indices: Ints
    index: PandasIndex | None
    # A sample of the frame's rows, used to recognize features that have no keys.
    sample: FrameAdapter

    @classmethod
    def from_frame(cls, frame: FrameAdapter, contract: Contract, dataset_indices: Ints) -> Self:
        sample = from_native(
            frame.take_rows(IndexSelection(_sample_row_indices(frame.row_count))).eager_frame
        )
        return cls(contract, dataset_indices, frame.index, sample)

    def validate_order(self, features: object, labels: object, dataset: Dataset) -> None:
        """Raise `UsageError` if `features` or `labels` has a different row count or order."""
        frame = from_native(features) if _is_frame(features) else None
        self._validate_row_count(frame.row_count if frame else _get_row_count(features))
        self._validate_row_count(_get_row_count(labels))
        if frame and self._has_expected_keys(frame, dataset):
            return
        if labels is None or not dataset.label:
            return
        is_changed = find_permuted_labels(
            labels, dataset.label.select_rows(IndexSelection(self.dataset_indices))
        )
        # Unchanged features with shuffled labels indicate a permutation test.
        if is_changed.any() and not (frame and self._has_unchanged_features(frame, is_changed)):
            raise UsageError(
                "y has the frozen labels in a different order than the frame passed to plan.cv, "
                f"so the folds would leak. {_ROW_ORDER_REMEDIATION} To shuffle the labels "
                "intentionally, pass X as a frame."
            )

    def _validate_row_count(self, row_count: int | None) -> None:
        if row_count not in (None, len(self.dataset_indices)):
            raise UsageError(
                f"The splitter expects {len(self.dataset_indices):,} rows, but received "
                f"{row_count:,}. X and y must have the rows of the frame passed to plan.cv."
            )

    def _has_expected_keys(self, frame: FrameAdapter, dataset: Dataset) -> bool:
        """Return whether `frame` has keys that identify the rows of `dataset`.

        Raise `UsageError` if the keys are in a different order.
        """
        if (keys := self._read_column_keys(frame, dataset)) is not None:
            if not np.array_equal(keys, dataset.compute_key_codes()[self.dataset_indices]):
                raise UsageError(
                    "The keys of X are in a different order than in the frame passed to plan.cv. "
                    f"{_ROW_ORDER_REMEDIATION}"
                )
            return True
        if frame.index is None or self.index is None:
            return False
        if not frame.index.equals(self.index):
            raise UsageError(
                "X has a different index or row order than the frame passed to plan.cv. "
                f"{_ROW_ORDER_REMEDIATION}"
            )
        return not frame.has_default_index

    def _read_column_keys(self, frame: FrameAdapter, dataset: Dataset) -> Ints | None:
        """Return the key codes of `frame`, or None unless it has key columns that all match.

        A mismatch is not an error, because a key column may be recoded for use as a feature.
        """
        names = self.contract.roles.key_columns
        try:
            if find_present_columns(frame.create_reader().column_names, names) != names:
                return None
            keyed_frame = KeyedFrame.from_frame(frame, self.contract, keys_only=True)
        except FindingError, UsageError:
            # The features need not be a valid table. For example, they may have too many columns.
            return None
        if keyed_frame.key_source not in (KeySource.COLUMNS, KeySource.NUMBER_COLUMN):
            return None
        key_match = keyed_frame.match_keys(dataset)
        return (
            dataset.compute_key_codes()[key_match.frozen_indices]
            if len(key_match.provided_indices) == frame.row_count
            else None
        )

    def _has_unchanged_features(self, frame: FrameAdapter, is_changed: Mask) -> bool:
        """Return whether the sampled rows of `frame` have changed labels but equal features.

        `is_changed` is the mask of rows whose label changed.
        """
        rows = _sample_row_indices(frame.row_count)
        shared_columns = [name for name in frame.columns if name in self.sample.columns]
        if not shared_columns or not is_changed[rows].any():
            return False
        return _serialize_columns(
            frame.take_rows(IndexSelection(rows)), shared_columns
        ) == _serialize_columns(self.sample, shared_columns)


def _sample_row_indices(row_count: int) -> Ints:
    """Return at most `_SAMPLE_ROW_COUNT` evenly spaced row indices."""
    return np.linspace(0, row_count - 1, min(row_count, _SAMPLE_ROW_COUNT)).round().astype(np.intp)


def _serialize_columns(frame: FrameAdapter, columns: list[str]) -> str:
    """Return `columns` of `frame` as a string, so that NaN values compare equal."""
    batches = (
        frame.select_features(columns)
        .create_reader()
        .iter_batches(range(len(columns)), _SAMPLE_ROW_COUNT)
    )
    column_chunks = zip(*batches, strict=True)
    return str(
        [[value for chunk in column for value in chunk.to_pylist()] for column in column_chunks]
    )


def _is_frame(value: object) -> bool:
    """Return whether `value` is an eager or a lazy frame."""
    # Accessing `columns` on a lazy frame would resolve its schema and emit a warning.
    return hasattr(type(value), "columns") and (
        hasattr(value, "__arrow_c_stream__") or hasattr(value, "collect")
    )


def _get_row_count(values: object) -> int | None:
    """Return the length of an array or a sequence, or None for any other value."""
    if shape := getattr(values, "shape", None):
        return int(shape[0])
    return len(values) if isinstance(values, list | tuple) else None
