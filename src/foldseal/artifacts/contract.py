"""The contract schema: the hashes of the tables and the roles of their columns."""

from collections.abc import Collection
from datetime import timedelta
from typing import Annotated, Literal, Self

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, model_validator

from foldseal.artifacts import documents
from foldseal.dataset.schema import (
    DAY_SECONDS,
    METRIC_NAMES,
    PRECISIONS,
    SPLIT_COLUMN,
    SPLIT_NAMES,
    LabelKind,
    ReadOptions,
    Roles,
    TimeResolution,
    deduplicate_names,
    is_text_encoding,
    normalize_column_name,
)
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import quote_value

NonEmptyString = Annotated[str, Field(min_length=1)]
Sha256Hex = Annotated[str, Field(pattern=documents.SHA256_PATTERN), AfterValidator(str.lower)]
Duration = Annotated[float, Field(ge=0, le=1e12), PlainSerializer(int)]


_VERSION_2_FIELDS = (
    "keeps_test_label_times",
    "groups",
    "exact_ids",
    "copies_column",
    "metric",
    "positive",
)


def _validate_encoding(name: str) -> str:
    if not is_text_encoding(name):
        raise ValueError(f"{name!r} is not a text encoding")
    return name


def make_choice_validator(choices: Collection[str]) -> AfterValidator:
    """Return a pydantic validator that accepts only the strings in `choices`."""

    def validate_choice(name: str) -> str:
        if name not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}, not {quote_value(name)}")
        return name

    return AfterValidator(validate_choice)


def get_flag_option(term: str) -> str:
    """Return the command-line option of the `ContractFlags` field `term`."""
    return "--allow-column" if term == "allowed_columns" else f"--{term.replace('_', '-')}"


def _validate_relative_path(path: str) -> str:
    if not path.startswith("../") or "\0" in path:
        raise ValueError(f"must be a relative path that starts with ../, not {quote_value(path)}")
    return path


RowCounts = dict[Annotated[str, make_choice_validator(SPLIT_NAMES)], Annotated[int, Field(gt=0)]]


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys and does not coerce types."""

    # Defer building each validator until first use, because a run needs only some of them.
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", defer_build=True)


class ArtifactHashes(StrictModel):
    """The SHA-256 of each of the three tables."""

    manifest_sha256: Sha256Hex
    development_sha256: Sha256Hex
    test_sha256: Sha256Hex


class ColumnRoles(StrictModel):
    """The contract's `column_roles` section."""

    ids: list[NonEmptyString]
    time: NonEmptyString | None
    label_time: NonEmptyString | None
    group: NonEmptyString | None
    label: NonEmptyString | None
    more_groups: list[NonEmptyString] = []

    @classmethod
    def from_roles(cls, roles: Roles) -> Self:
        return cls.model_construct(
            ids=list(roles.ids),
            time=roles.time,
            label_time=roles.label_time,
            group=next(iter(roles.groups), None),
            label=roles.label,
            more_groups=list(roles.groups[1:]),
        )

    @property
    def roles(self) -> Roles:
        groups = (self.group, *self.more_groups) if self.group else ()
        return Roles(tuple(self.ids), self.time, self.label_time, groups, self.label)


class ParentLink(StrictModel):
    """The contract's `parent` section: the directory that it extends."""

    # Relative to the contract's directory.
    path: Annotated[NonEmptyString, AfterValidator(_validate_relative_path)]
    contract_sha256: Sha256Hex
    # The hash of the parent's evaluation record. Omitted if the parent was not scored.
    evaluation_sha256: Sha256Hex | None = None
    # The number of the parent's rows that the table lacked or changed, by the parent's split.
    removed: RowCounts = {}
    restated: RowCounts = {}


# A placeholder for unknown table hashes.
NO_HASHES = ArtifactHashes.model_construct()


class BaseContract(StrictModel):
    """The fields that all contract versions share, either stored or filled in with defaults."""

    artifact_hashes: ArtifactHashes
    contract_id: NonEmptyString
    min_label_days: Duration
    allowed_columns: list[str] = []
    encoding: Annotated[NonEmptyString, AfterValidator(_validate_encoding)] | None = None
    date_format: NonEmptyString | None = None


def find_role_conflict(roles: Roles) -> str | None:
    """Return why `roles` is invalid for a frozen directory, or None if it is valid."""
    names = [*roles.ids, roles.time, roles.label_time, roles.label, SPLIT_COLUMN]
    names += [group for group in roles.groups if group not in roles.ids]
    keys = [normalize_column_name(name) for name in names if name is not None]
    if duplicates := [key for key in keys if keys.count(key) > 1]:
        return f"The column '{duplicates[0]}' would have two roles"
    if (roles.time is None) != (roles.label_time is None) or not roles.key_columns:
        return "column_roles requires ids or time, and label_time if and only if time is set"
    return None


class Contract(BaseContract):
    """A parsed contract. Its fields are the JSON keys that docs/formats.md lists."""

    # None for a course's contract, whose file omits the fields below.
    schema_version: Literal["foldseal-1", "foldseal-2", "foldseal-3", "foldseal-4"] | None
    column_roles: ColumnRoles
    position_key: bool
    time_precision: Annotated[str, make_choice_validator(PRECISIONS)] | None
    time_zone: Literal["UTC"] | None
    stated_seconds: Duration = Field(alias="min_label_seconds")
    label_kind: LabelKind
    splits: list[str]
    default_policy: dict[str, object] | None = None
    test_labels_hmac: Sha256Hex | None = None
    # Added in foldseal-2. Each is omitted from the file if it has its default value.
    keeps_test_label_times: bool = False
    groups: Literal["apart", "shared"] = "apart"
    exact_ids: bool = False
    copies_column: NonEmptyString | None = None
    metric: Annotated[str, make_choice_validator(METRIC_NAMES)] | None = None
    positive: NonEmptyString | None = None
    # True in foldseal-3, optional in foldseal-4, and omitted from earlier versions.
    allow_predictable_keys: bool = False
    # Added in foldseal-4, which requires `parent`. At most one horizon is set.
    parent: ParentLink | None = None
    horizon_rows: Annotated[int, Field(ge=0)] | None = None
    horizon_seconds: Annotated[float, Field(ge=0, le=1e12)] | None = None

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        """Reject fields that contradict each other."""
        roles = self.roles
        if self.schema_version is None:
            raise ValueError("schema_version must not be null")
        if conflict := find_role_conflict(roles):
            raise ValueError(conflict)
        if (roles.label is None) != (self.label_kind == "none"):
            raise ValueError(
                f"label_kind is {self.label_kind!r}, but must be 'none' if and only if "
                "column_roles.label is null"
            )
        if (roles.time is None) != (self.time_precision is None):
            raise ValueError("time_precision must be null if and only if column_roles.time is null")
        if self.splits != ["train", *(name for name in SPLIT_NAMES[1:] if name in self.splits)]:
            raise ValueError(
                "splits must be train, then any of validation and test, in order, "
                f"not {quote_value(', '.join(self.splits))}"
            )
        if self.position_key and (len(roles.ids) != 1 or roles.time):
            raise ValueError(
                "position_key requires one name in column_roles.ids, and a null column_roles.time"
            )
        return self

    @model_validator(mode="after")
    def _validate_version_fields(self) -> Self:
        """Reject optional fields that the schema version or the column roles do not support."""
        roles = self.roles
        if self.predates_foldseal_2 and (keys := self._list_version_2_keys()):
            raise ValueError(f"The key '{keys[0]}' requires schema_version foldseal-2")
        if (self.parent is not None) != (self.schema_version == "foldseal-4"):
            raise ValueError("parent must be set if and only if schema_version is foldseal-4")
        if self.parent and not (roles.time and roles.label and "test" in self.splits):
            raise ValueError("parent requires column_roles.time, a label and a test split")
        horizon_count = (self.horizon_rows is not None) + (self.horizon_seconds is not None)
        if horizon_count > (self.parent is not None):
            raise ValueError(
                "horizon_rows and horizon_seconds require parent, and exclude each other"
            )
        if not self.parent and self.allow_predictable_keys != (self.schema_version == "foldseal-3"):
            raise ValueError(
                "allow_predictable_keys must be true if and only if schema_version is foldseal-3"
            )
        if self.column_roles.more_groups and not self.column_roles.group:
            raise ValueError("column_roles.more_groups requires column_roles.group")
        if (self.metric or self.positive) and not roles.label:
            raise ValueError("metric and positive require column_roles.label")
        used_names = map(normalize_column_name, deduplicate_names(*roles.columns, SPLIT_COLUMN))
        if self.copies_column and (
            roles.time or normalize_column_name(self.copies_column) in used_names
        ):
            raise ValueError(
                f"copies_column {quote_value(self.copies_column)} must have no other role, and "
                "requires a null column_roles.time"
            )
        return self

    def _list_version_2_keys(self) -> list[str]:
        non_default_fields = self.model_dump(include=set(_VERSION_2_FIELDS), exclude_defaults=True)
        return (
            [*non_default_fields, "more_groups"]
            if self.column_roles.more_groups
            else [*non_default_fields]
        )

    @property
    def hashes(self) -> dict[str, str]:
        return dict(self.artifact_hashes)

    @property
    def roles(self) -> Roles:
        return self.column_roles.roles

    @property
    def time_resolution(self) -> TimeResolution:
        return TimeResolution(self.time_precision or "day", self.time_zone is not None)

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.encoding, self.date_format)

    @property
    def min_label_seconds(self) -> float:
        return max(self.min_label_days * DAY_SECONDS, self.stated_seconds)

    @property
    def horizon(self) -> int | timedelta | None:
        """The `--horizon` that the label times were derived from, if the contract states it."""
        if self.horizon_seconds is None:
            return self.horizon_rows
        return timedelta(seconds=self.horizon_seconds)

    @property
    def is_from_freeze(self) -> bool:
        return self.schema_version is not None

    @property
    def allows_shared_groups(self) -> bool:
        """Whether a group may have rows in several splits."""
        if self.predates_foldseal_2:
            return bool(self.roles.time and self.roles.groups)
        return self.groups == "shared"

    @property
    def separates_groups(self) -> bool:
        return bool(self.roles.groups) and not self.allows_shared_groups

    @property
    def predates_foldseal_2(self) -> bool:
        return self.schema_version in (None, "foldseal-1")

    @property
    def has_test_label_times(self) -> bool:
        """Whether test rows store a label time.

        If they do not, a test row's label time is set to its prediction time.
        """
        return self.predates_foldseal_2 or self.keeps_test_label_times

    def replace_hashes(self, hashes: dict[str, str], test_labels_hmac: str | None) -> Self:
        """Return a copy with the table `hashes` and `test_labels_hmac` replaced."""
        artifact_hashes = ArtifactHashes.model_validate(hashes)
        return self.model_copy(
            update={"artifact_hashes": artifact_hashes, "test_labels_hmac": test_labels_hmac}
        )

    def to_bytes(self) -> bytes:
        """Serialize the contract as indented JSON with sorted keys."""
        required_fields = {"default_policy": None, "test_labels_hmac": None}
        document = required_fields | self.model_dump(by_alias=True, exclude_defaults=True)
        json_options = orjson.OPT_SORT_KEYS | orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
        return orjson.dumps(document, option=json_options)


@frozen_dataclass
class ContractFlags:
    """Option values for the fields that a contract does not specify."""

    min_label_days: float | None = None
    allowed_columns: list[str] | None = None
    encoding: str | None = None
    date_format: str | None = None

    @property
    def provided_values(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def find_overridden_flags(self, contract: Contract) -> list[str]:
        """Return the specified fields whose values differ from those in `contract`."""
        return [
            key for key, value in self.provided_values.items() if value != getattr(contract, key)
        ]
