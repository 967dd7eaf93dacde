"""The policy schema of plan format 1."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, Strict

from foldseal.artifacts import documents, layout
from foldseal.artifacts.contract import NonEmptyString
from foldseal.dataset.dataset import Dataset, Split
from foldseal.results.catalog import Rule
from foldseal.splitters.base import FoldCount, Policy, TimeSeriesSplitter
from foldseal.splitters.time_series import iter_expanding_splits

_Id = Literal["order_book_id"]
_Date = Literal["prediction_date"]


class CoursePolicy(TimeSeriesSplitter):
    """The policy of format 1, as the course's script writes it."""

    schema_version: Literal["1"]
    key_columns: Annotated[tuple[_Id, _Date], Strict(False)]
    sort_columns: Annotated[tuple[_Date, _Id], Strict(False)]
    source_split: Literal["train"]
    construction: Literal["expanding-date-blocks"]
    date_block_count: FoldCount
    purge_rule: Literal["fit.label_date < min(score.prediction_date)"]
    consumers: Annotated[list[NonEmptyString], Strict(False)]
    contract_id: NonEmptyString | None = None
    manifest_sha256: Annotated[str, Field(pattern=documents.SHA256_PATTERN)] | None = None
    tunable_parameters = ("date_block_count",)
    fold_count_parameter = "date_block_count"

    def count_splits(self, dataset: Dataset) -> int:
        return self.date_block_count - 1

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        return iter_expanding_splits(dataset, self.date_block_count)


def parse_policy(document: dict[str, object], file: str | None) -> Policy:
    """Validate `document` as a `CoursePolicy`. Findings refer to `file`."""
    validator, allowed_keys = CoursePolicy.model_validate, list(CoursePolicy.model_fields)
    splitter = documents.validate_document(
        validator, document, Rule.POLICY_INVALID, file, lambda _: allowed_keys
    )
    return Policy(layout.COURSE_PLAN, splitter, splitter.model_dump(exclude_none=True))
