"""The splitter for nested cross-validation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from foldseal.dataset.dataset import Dataset, InnerDataset, Split
from foldseal.dataset.schema import Guarantee
from foldseal.dataset.selection import mask_to_selection
from foldseal.splitters.base import (
    TIME_SERIES_REMEDIATION,
    BaseSplitter,
    ResamplingSplitter,
    Splitter,
    SplitterMismatch,
)
from foldseal.splitters.registry import SPLITTER_TYPES

if TYPE_CHECKING:
    NestedComponent = BaseSplitter
else:
    _NESTABLE_SPLITTERS = reduce(
        or_, [splitter_type for splitter_type in SPLITTER_TYPES if splitter_type.has_score_rows]
    )
    NestedComponent = Annotated[_NESTABLE_SPLITTERS, Field(discriminator="construction")]


class Nested(BaseSplitter):
    """Splitter that applies `inner` to each fit side of `outer`."""

    construction: Literal["nested"]
    outer: NestedComponent
    inner: NestedComponent

    @property
    def guarantee(self) -> Guarantee:
        return self.outer.guarantee

    @property
    def inner_splitter(self) -> Splitter:
        return self.inner.to_nested_component()

    def separates_groups(self, dataset: Dataset) -> bool:
        return self.outer.separates_groups(dataset)

    def find_mismatch(self, dataset: Dataset) -> SplitterMismatch | None:
        for level, component in (("outer", self.outer), ("inner", self.inner)):
            if dataset.times and isinstance(component, ResamplingSplitter):
                return SplitterMismatch(
                    "On data with times, the label spans of out-of-bag and sampled rows overlap.",
                    TIME_SERIES_REMEDIATION,
                )
            if mismatch := component.find_mismatch(dataset):
                cause = f"The {level} construction, {component.construction}, is incompatible."
                return SplitterMismatch(f"{cause} {mismatch.problem}", mismatch.remediation)
        return None

    def count_splits(self, dataset: Dataset) -> int:
        return self.outer.count_splits(dataset) * (1 + self.inner.count_splits(dataset))

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        for split in self.outer.to_nested_component().iter_splits(dataset):
            # The inner splitter gets each sampled row once, so its repeats stay on one side.
            rows = mask_to_selection(split.fit.to_mask(dataset.row_count))
            yield replace(split, inner=InnerDataset(rows, dataset.select_rows(rows)))

    def iter_alternatives(self) -> Iterator[tuple[str, Splitter]]:
        for level, component in (("inner", self.inner), ("outer", self.outer)):
            for change, alternative in component.iter_alternatives():
                yield f'{change} in "{level}"', self.model_copy(update={level: alternative})
