"""A stored plan, whose splits are rebuilt on demand and checked against their digests."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NotRequired, Self, TypedDict

import orjson

from foldseal.artifacts import documents
from foldseal.columnar.threads import map_in_threads
from foldseal.dataset.dataset import Dataset, Split, require_not_none
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.splitters.base import Splitter

# Below this range, thread overhead exceeds the gain. Above it, prefetching uses too much memory.
_PREFETCH_ROW_RANGE = range(50_000, 2_000_000)


class SplitEntry(TypedDict):
    """The fold file entry of one split."""

    id: str
    digest: str
    fit_rows: int
    score_rows: NotRequired[int]
    inner: NotRequired[list[SplitEntry]]


@identity_dataclass
class StoredPlan:
    """A splitter, its dataset, and the stored entries that its splits must match."""

    splitter: Splitter
    dataset: Dataset
    # Each split's `SplitEntry`, as JSON.
    entries: list[bytes]
    has_frozen_labels: bool = True

    def replace_dataset(self, dataset: Dataset) -> Self:
        """Return the plan for `dataset`, which has the same rows and possibly permuted labels.

        With permuted labels, stratified splits are rebuilt and digests are not checked. Stratifying
        by the true labels would bias a permutation test toward them, and raise its false positive
        rate at the 5% level up to threefold. Unstratified splits do not change.
        """
        if dataset.label is self.dataset.label:
            return self
        return replace(self, dataset=dataset, has_frozen_labels=False)

    def require_score_sides(self) -> Self:
        """Return the plan. Raise `UsageError` if its splits cannot be used to score a model."""
        if not self.splitter.has_score_rows:
            problem = "A permutation plan has no fit and score sides"
        elif self.splitter.guarantee == "resample" and self.dataset.times:
            problem = (
                "On data with times, the label spans of a bootstrap's out-of-bag and sampled "
                "rows overlap"
            )
        elif not any(entry["score_rows"] for entry in self.iter_entries()):
            raise UsageError(
                'No sample of the plan has an out-of-bag row to score. Increase "replicates".'
            )
        else:
            return self
        example = "expanding-date-blocks" if self.dataset.times else "k-fold"
        raise UsageError(
            f"{problem}, so the plan supports only plan.estimate. Load a plan with folds, such as "
            f"{example}."
        )

    def iter_entries(self) -> Iterator[SplitEntry]:
        return map(orjson.loads, self.entries)

    def iter_splits(self) -> Iterator[tuple[Split, SplitEntry]]:
        """Iterate over the splits and their entries, verifying each digest."""
        return map(self._verify_digest, self._iter_unverified_splits())

    def map_splits[Result](self, function: Callable[[Split], Result]) -> Iterator[Result]:
        """Apply `function` to each verified split, concurrently with building the next split."""
        worker_count = int(self.dataset.row_count in _PREFETCH_ROW_RANGE)
        return map_in_threads(
            lambda pair: function(self._verify_digest(pair)[0]),
            self._iter_unverified_splits(),
            worker_count,
        )

    def get_inner_plan(self, split: Split, entry: SplitEntry) -> Self:
        """Return the plan of the inner splits of the outer `split`."""
        entries = list(map(documents.to_compact_json, entry["inner"]))
        inner_splitter, inner_dataset = (
            require_not_none(self.splitter.inner_splitter),
            require_not_none(split.inner).dataset,
        )
        return replace(self, splitter=inner_splitter, dataset=inner_dataset, entries=entries)

    def _iter_unverified_splits(self) -> Iterator[tuple[Split, SplitEntry]]:
        return zip(self.splitter.iter_splits(self.dataset), self.iter_entries(), strict=True)

    def _verify_digest(self, pair: tuple[Split, SplitEntry]) -> tuple[Split, SplitEntry]:
        split, entry = pair
        if self.has_frozen_labels and split.compute_digest() != entry["digest"]:
            raise UsageError(f"The rows of {split.id} do not match the plan's digest.")
        return pair
