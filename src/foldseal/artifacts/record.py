"""The evaluation record, which stores the single score on the test set."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal

lazy from pydantic import TypeAdapter

from foldseal.artifacts import documents, layout
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.results.catalog import Rule
from foldseal.results.evidence import to_json
from foldseal.results.result import Finding, FindingError
from foldseal.results.scores import BaseScore, Score

# The directory for the records that `score --each` writes.
RECORDS_DIRECTORY = "records"
_CHECKSUM_KEY = "record_sha256"


@dataclass(frozen=True)
class EvaluationRecordV1:
    """A schema 1 record, with one model and no interval. It is read but never written."""

    schema_version: Literal["1"]
    contract_sha256: str
    predictions_sha256: str
    score: BaseScore

    @property
    def method(self) -> int:
        return 1

    @property
    def prediction_hashes(self) -> list[str]:
        return [self.predictions_sha256]


@dataclass(frozen=True)
class EvaluationRecord:
    """A schema 2 record, with the scores of one or more models."""

    schema_version: Literal["2"]
    contract_sha256: str
    # One for each of the score's models.
    predictions_sha256: list[str]
    score: Score
    # The version of the method for metrics, intervals and p-values. Omitted from the file if 1.
    method: int = 1

    def __post_init__(self) -> None:
        if not 0 < len(self.predictions_sha256) == len(self.score.models):
            raise ValueError(
                f"predictions_sha256 has {len(self.predictions_sha256)} hashes, but must have one "
                f"for each of {len(self.score.models)} models"
            )

    @property
    def prediction_hashes(self) -> list[str]:
        return self.predictions_sha256

    def to_bytes(self) -> bytes:
        fields = vars(self) | {"score": to_json([self.score])}
        if self.method == 1:
            del fields["method"]
        return _serialize_with_checksum(fields)


def read_record(
    directory: ArtifactDirectory, contract_sha256: str | None, file_name: str = layout.EVALUATION
) -> EvaluationRecordV1 | EvaluationRecord:
    """Read the record `file_name`, and verify its checksum, schema and `contract_sha256`."""
    content = directory.read_artifact(file_name)
    fields = documents.parse_document(content, Rule.HASH_MISMATCH, file_name)
    fields.pop(_CHECKSUM_KEY, None)
    try:
        is_intact = _serialize_with_checksum(fields) == content
    except TypeError:
        is_intact = False
    if not is_intact:
        raise make_modified_record_error(
            f"{file_name} does not match its {_CHECKSUM_KEY}, so it was edited.", file_name
        )
    try:
        record = _get_validator()(content)
    except ValueError:
        problem = f"{file_name} matches no known schema: it was edited, or is from a later release."
        raise make_modified_record_error(problem, file_name) from None
    if record.contract_sha256 != contract_sha256:
        raise make_modified_record_error(
            f"{file_name} belongs to another contract: its contract_sha256 differs.", file_name
        )
    return record


def make_modified_record_error(problem: str, file_name: str) -> FindingError:
    remediation = f"Restore the version of {file_name} that `audit score` wrote."
    return FindingError(Finding(Rule.HASH_MISMATCH, problem, remediation, file_name))


def _serialize_with_checksum(fields: dict[str, object]) -> bytes:
    """Serialize `fields` with a checksum.

    The checksum is needed because the metrics cannot be recomputed without the labels.
    """
    checksum = hashlib.sha256(documents.to_canonical_json(fields)).hexdigest()
    return documents.to_canonical_json(fields | {_CHECKSUM_KEY: checksum})


@cache
def _get_validator() -> Callable[[bytes], EvaluationRecordV1 | EvaluationRecord]:
    return TypeAdapter[EvaluationRecordV1 | EvaluationRecord](
        EvaluationRecordV1 | EvaluationRecord
    ).validate_json
