"""Warnings about folds that do not leak, but can produce misleading scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldseal.columnar.arrays import Ints, Mask, has_duplicates, indices_to_mask, subsample_values
from foldseal.dataset.dataset import Dataset, Split, require_not_none
from foldseal.dataset.selection import ComplementSelection, IndexSelection, RowSelection
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import Note
lazy from foldseal.splitters.base import Policy

# A sample of this size almost always contains every class, which avoids a full scan.
_CLASS_SAMPLE_SIZE = 4096


@dataclass
class _FoldCounter:
    """The number of folds with one type of warning, and the first example."""

    fold_count: int = 0
    first_example: str = ""

    def add_fold(self, example: str) -> None:
        self.fold_count, self.first_example = self.fold_count + 1, self.first_example or example


class FoldDiagnostics:
    """Accumulator of warnings over a set of folds, which notes refer to as `description`.

    If `is_forward`, every fit side precedes its score side.
    """

    def __init__(self, description: str, dataset: Dataset, is_forward: bool = False) -> None:
        self._description, self._dataset, self._is_forward = description, dataset, is_forward
        self._is_scored = np.zeros(dataset.row_count, bool)
        # A fit side with more rows than this has several times, and need not be scanned.
        self._max_rows_per_time = (
            np.bincount(dataset.times.time_codes).max(initial=0) if dataset.times else 0
        )
        self._missing_class_folds, self._single_time_folds = _FoldCounter(), _FoldCounter()
        # Class counts of the full dataset, and of the current outer fit side of a nested plan.
        self._outer_classes, self._inner_classes = _ClassCounts(dataset), _ClassCounts(dataset)

    def add_fit_side(self, name: str, fit_rows: RowSelection, dataset: Dataset) -> None:
        """Record whether `fit_rows` lacks a class or has a single time.

        For an inner split, `dataset` is the outer fit side.
        """
        if dataset is self._dataset:
            classes = self._outer_classes
        else:
            classes = self._inner_classes = self._inner_classes.replace_dataset(dataset)
        if (missing_class := classes.find_missing_class(fit_rows)) is not None:
            self._missing_class_folds.add_fold(
                f"{name}, which has no fit rows of class {quote_value(missing_class)}"
            )
        if (times := dataset.times) and fit_rows.row_count <= self._max_rows_per_time:
            fit_time_codes = fit_rows.take(times.time_codes)
            if fit_time_codes.min() == fit_time_codes.max():
                self._single_time_folds.add_fold(
                    f"{name}, on {times.format_time(fit_time_codes[0])}"
                )

    def add_score_side(self, score_rows: RowSelection) -> None:
        """Mark `score_rows` as scored."""
        if isinstance(score_rows, IndexSelection):
            self._is_scored[score_rows.indices] = True
        else:
            self._is_scored |= score_rows.to_mask(self._dataset.row_count)

    def iter_unscored_notes(self, determiner: str, key_codes: Ints | None = None) -> Iterator[Note]:
        """Yield a note if some keys are not on the score side of any fold.

        `determiner` precedes the key count in the note. If a key can have several rows, `key_codes`
        holds the dense key code of each row. No forward design scores its first fit window, so
        those rows alone produce no note.
        """
        is_scored = self._is_scored
        if self._is_forward and (times := self._dataset.times) and is_scored.any():
            first_time_code = times.time_codes.min(
                where=is_scored, initial=np.iinfo(times.time_codes.dtype).max
            )
            if (is_scored | (times.time_codes < first_time_code)).all():
                return
        is_key_scored = (
            is_scored
            if key_codes is None
            else indices_to_mask(key_codes[is_scored], int(key_codes.max()) + 1)
        )
        if unscored_count := len(is_key_scored) - np.count_nonzero(is_key_scored):
            first_row = int(
                (is_key_scored if key_codes is None else is_key_scored[key_codes]).argmin()
            )
            yield Note(
                f"In {self._description}, {unscored_count:,} of {determiner} "
                f"{format_count(len(is_key_scored), 'key')} "
                f"{'is' if unscored_count == 1 else 'are'} never scored, such as "
                f"{self._dataset.format_key(first_row)}."
            )

    def iter_fit_side_notes(self) -> Iterator[Note]:
        """Yield notes about fit sides that lack a class or have a single time."""
        missing_class, single_time = self._missing_class_folds, self._single_time_folds
        if missing_class.fold_count:
            yield Note(
                "A class is absent from the fit side of "
                f"{format_count(missing_class.fold_count, 'fold')} of {self._description}, such "
                f"as {missing_class.first_example}."
            )
        if single_time.fold_count:
            unit = (
                "date" if require_not_none(self._dataset.times).resolution.is_calendar else "time"
            )
            yield Note(
                f"In {self._description}, {format_count(single_time.fold_count, 'fold')} would "
                f"fit on one {unit} only, such as {single_time.first_example}."
            )


class PlanDiagnostics(FoldDiagnostics):
    """Accumulator of warnings over the splits of a plan."""

    def __init__(self, policy: Policy, train: Dataset) -> None:
        is_forward = policy.splitter.guarantee == "forward"
        super().__init__(f"the plan {quote_value(policy.name)}", train, is_forward)
        splitter, self._has_score_rows = policy.splitter, policy.splitter.has_score_rows
        # Replicates omit rows by design, and are not scored individually.
        self._has_replicates = splitter.guarantee == "resample" and bool(
            splitter.get_estimator(train)
        )

    def add_split(self, name: str, split: Split, dataset: Dataset) -> None:
        """Record both sides of `split`, unless it is a resampling replicate."""
        if not self._has_replicates and split.score is not None:
            self.add_fit_side(name, split.fit, dataset)
            if dataset is self._dataset:
                self.add_score_side(split.score)

    def iter_notes(self) -> Iterator[Note]:
        """Yield the warnings about the recorded splits."""
        duplicates = self._dataset.duplicates
        if not self._has_replicates:
            yield from self.iter_unscored_notes("train's")
            yield from self.iter_fit_side_notes()
        elif self._has_score_rows and duplicates and has_duplicates(duplicates.codes):
            yield Note(
                f"In {self._description}, an out-of-bag row may be a duplicate of a sampled row. "
                "This is valid for estimates. To score a model, use k-fold."
            )


@identity_dataclass
class _ClassCounts:
    """Cached class sizes of a dataset. An unlabeled row has the code after the last class."""

    dataset: Dataset

    def replace_dataset(self, dataset: Dataset) -> _ClassCounts:
        return self if dataset is self.dataset else _ClassCounts(dataset)

    def find_missing_class(self, fit_rows: RowSelection) -> str | None:
        """Return the name of the first class of the dataset that `fit_rows` lacks, or None."""
        label = self.dataset.label
        if label is None or label.kind == "numeric":
            return None
        if isinstance(fit_rows, ComplementSelection):
            if fit_rows.excluded.row_count < self._min_class_size:
                return None
            # Count only the excluded rows, so that leave-one-out takes linear time.
            excluded_counts = np.bincount(
                fit_rows.excluded.take(label.values), minlength=len(self._class_sizes)
            )
            is_in_fit_side = (excluded_counts < self._class_sizes)[:-1]
        else:
            is_in_fit_side = _find_present_classes(
                fit_rows.take(label.values), len(self._present_class_mask)
            )
        if not (is_missing := self._present_class_mask & ~is_in_fit_side).any():
            return None
        return str(label.class_names[int(is_missing.argmax())].as_py())

    @cached_property
    def _present_class_mask(self) -> Mask:
        label = require_not_none(self.dataset.label)
        return _find_present_classes(label.values, len(label.class_names))

    @cached_property
    def _class_sizes(self) -> Ints:
        return np.bincount(
            require_not_none(self.dataset.label).values, minlength=len(self._present_class_mask) + 1
        )

    @cached_property
    def _min_class_size(self) -> int:
        return int(self._class_sizes[:-1][self._present_class_mask].min())


def _find_present_classes(values: Ints, class_count: int) -> Mask:
    """Return the mask of classes that occur in `values`."""
    is_in_sample = indices_to_mask(subsample_values(values, _CLASS_SAMPLE_SIZE), class_count + 1)[
        :-1
    ]
    return is_in_sample if is_in_sample.all() else indices_to_mask(values, class_count + 1)[:-1]
