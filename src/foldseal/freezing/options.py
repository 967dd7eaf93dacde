"""The options of `freeze`, and their validation."""

import re
from contextlib import suppress
from datetime import timedelta
from numbers import Integral
from pathlib import Path

import numpy as np

from foldseal.artifacts import layout
from foldseal.dataset.schema import METRIC_NAMES, LabelKind, ReadOptions, Roles
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_list, format_path, quote_escaped_value, quote_value
from foldseal.tables.io.source import READERS_BY_SUFFIX, get_suffix
from foldseal.tables.parsing.datetimes import parse_duration

type Horizon = int | timedelta


DEFAULT_SPLIT_FRACTION = 0.2


@frozen_dataclass
class OutputOptions:
    """The output paths of `freeze`.

    `directory` is optional in a dry run. The test labels file must be outside `directory`.
    """

    directory: Path | None
    test_labels_path: Path | None
    dry_run: bool

    def __post_init__(self) -> None:
        directory, labels_path = self.directory, self.test_labels_path
        if directory is None and not self.dry_run:
            raise UsageError("Specify the output directory with --out DIR.")
        if directory and directory.exists() and not directory.is_dir():
            raise UsageError(f"--out {format_path(directory)} is a file, not a directory.")
        if labels_path and (
            get_suffix(labels_path) in READERS_BY_SUFFIX or layout.is_artifact(labels_path.name)
        ):
            raise UsageError(
                "--test-labels is written as CSV. Use a file name such as test-labels.csv, not "
                f"{quote_value(format_path(labels_path.name))}."
            )
        if labels_path:
            self.require_path_outside_directory("--test-labels", labels_path)
            if labels_path.with_name(layout.CONTRACT).exists():
                raise UsageError(
                    f"--test-labels is in the frozen directory {format_path(labels_path.parent)}, "
                    "which would expose the labels to its readers. Use another directory."
                )

    def require_path_outside_directory(self, description: str, path: Path) -> None:
        """Raise `UsageError` if `path`, which contains test labels, is inside `directory`."""
        if self.directory and path.resolve().is_relative_to(self.directory):
            raise UsageError(
                f"{description} contains test labels, so it must be outside the --out directory."
            )


def parse_horizon(value: object) -> Horizon | None:
    """Parse `value` as a non-negative row count or duration, or raise `UsageError`."""
    if isinstance(value, str):
        is_count = re.fullmatch(r"\s*[+-]?[0-9]{1,18}\s*", value)
        # Unparsed text reaches the error below, which names the option.
        with suppress(UsageError):
            value = int(value) if is_count else parse_duration(value)
    if isinstance(value, np.timedelta64):
        duration = value.astype("timedelta64[us]").item()
        value = duration if isinstance(duration, timedelta) else str(value)
    if value is None or (isinstance(value, timedelta) and value >= timedelta(0)):
        return value
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0:
        return int(value)
    raise UsageError(
        "--horizon must be a non-negative row count, such as 5, or a duration in s, min, h, d or "
        f"w, such as 30d, not the {type(value).__name__} {quote_value(str(value))}."
    )


@frozen_dataclass
class SplitBoundary:
    """The start of the validation or test split, as a time (`start`) or a fraction (`size`)."""

    name: str
    start: object = None
    size: float | None = None

    def __post_init__(self) -> None:
        if self.start is not None and self.size is not None:
            raise UsageError(f"Specify --{self.name}-start or --{self.name}-size, not both.")
        if self.size is not None and not 0 <= self.size < 1:
            raise UsageError(
                f"--{self.name}-size must be at least 0 and less than 1, not {self.size}."
            )

    @property
    def is_explicit(self) -> bool:
        return self.start is not None or self.size is not None

    @property
    def fraction(self) -> float:
        return DEFAULT_SPLIT_FRACTION if self.size is None else self.size

    @property
    def is_enabled(self) -> bool:
        return self.fraction > 0

    def compute_split_size(self, total_count: int) -> int:
        """Return `fraction * total_count`, rounded half up.

        The result is at least 1 if `is_enabled` is true.
        """
        return max(int(self.fraction * total_count + 0.5), int(self.is_enabled))


@frozen_dataclass
class NewSplitOptions:
    """The options of a split that `freeze` creates."""

    validation: SplitBoundary
    test: SplitBoundary
    # None if not specified, which is equivalent to 0.
    seed: int | None
    stratify: bool

    def __post_init__(self) -> None:
        if self.seed is not None and not 0 <= self.seed < 2**32:
            raise UsageError(f"--seed must be from 0 to 4294967295, not {self.seed}.")
        if self.seed is not None and not any(boundary.is_enabled for boundary in self.boundaries):
            raise UsageError(
                f"--seed {self.seed} has no effect when --validation-size and --test-size are 0."
            )
        if sum(boundary.fraction for boundary in self.boundaries if boundary.start is None) >= 1:
            raise UsageError(
                f"--validation-size {self.validation.fraction} and --test-size "
                f"{self.test.fraction} leave no rows for train."
            )

    @property
    def boundaries(self) -> tuple[SplitBoundary, SplitBoundary]:
        return self.validation, self.test

    @property
    def is_explicit(self) -> bool:
        return any(boundary.is_explicit for boundary in self.boundaries)


@frozen_dataclass
class PredefinedSplitOptions:
    """The options of a split that the caller provides, as a column or as separate tables."""

    column: str | None
    purge: bool


@frozen_dataclass
class ExtensionOptions:
    """The options of a split that extends the frozen directory `parent_path`."""

    parent_path: Path
    accept_restated: bool
    parent_labels_path: Path | None


type SplitOptions = NewSplitOptions | PredefinedSplitOptions | ExtensionOptions


@frozen_dataclass
class LabelOptions:
    """The options that describe the label."""

    kind: LabelKind | None
    metric: str | None
    positive: str | None
    drop_unlabelled: bool
    # Whether a token such as NA is a missing label even if `kind` is "classes".
    has_null_tokens: bool = False

    def __post_init__(self) -> None:
        if self.kind not in (None, "binary", "classes", "numeric"):
            raise UsageError(
                "--label-kind must be binary, classes or numeric, not "
                f"{quote_value(str(self.kind))}."
            )
        if self.metric is not None and self.metric not in METRIC_NAMES:
            raise UsageError(
                f"--metric {quote_value(self.metric)} is unknown. Use one of "
                f"{format_list(METRIC_NAMES)}."
            )

    @property
    def is_explicit(self) -> bool:
        return self != LabelOptions(None, None, None, False)


@frozen_dataclass
class FreezeOptions:
    """All options of `freeze`.

    Options that do not depend on the table are validated on construction.
    """

    # As specified by the caller. The table's columns may supply the rest.
    roles: Roles
    read_options: ReadOptions
    horizon: Horizon | None
    no_time: bool
    split: SplitOptions
    # "shared", "apart", or None if not specified.
    groups: str | None
    label: LabelOptions
    exact_ids: bool
    keys_only: bool
    allow_predictable_keys: bool
    contract_id: str | None
    output: OutputOptions

    def __post_init__(self) -> None:
        roles, contract_id = self.roles, self.contract_id
        if self.no_time and (roles.time or roles.label_time or self.horizon is not None):
            raise UsageError("--no-time cannot be combined with --time, --label-time or --horizon.")
        if roles.label_time and self.horizon is not None:
            raise UsageError("Specify --label-time or --horizon, not both.")
        if self.groups not in (None, "shared", "apart"):
            raise UsageError(
                f"--groups must be shared or apart, not {quote_value(str(self.groups))}."
            )
        is_extension = isinstance(self.split, ExtensionOptions)
        if self.groups == "apart" and not roles.groups and not is_extension:
            raise UsageError("--groups apart requires --group COL.")
        if contract_id is not None and not (contract_id.strip() and contract_id.isprintable()):
            raise UsageError(
                "--contract-id must be non-empty and printable, not "
                f"{quote_escaped_value(contract_id)}."
            )
        if self.is_stratified and not self.output.test_labels_path:
            raise UsageError(
                "--stratify requires --test-labels FILE. It samples with that file's secret key, "
                "since a known seed would allow the test labels to be inferred from the split."
            )

    @property
    def is_stratified(self) -> bool:
        return isinstance(self.split, NewSplitOptions) and self.split.stratify

    def validate_roles(self, roles: Roles) -> None:
        """Validate the options that depend on `roles`, as resolved from the table's columns."""
        if roles.time:
            self._validate_temporal_options(roles)
        else:
            self._validate_non_temporal_options(roles)
        if not roles.label and (self.label.is_explicit or self.is_stratified):
            raise UsageError(
                "--label-kind, --metric, --positive, --stratify and --drop-unlabelled "
                "require --label."
            )
        if self.exact_ids and not (roles.ids or roles.groups):
            raise UsageError("--exact-ids has no effect without --id or --group.")

    def _validate_temporal_options(self, roles: Roles) -> None:
        if not roles.label_time and self.horizon is None:
            raise UsageError(
                "--time requires a label time, since an assumed one could leak. Pass "
                "--label-time "
                "COL, --horizon N for the id's Nth next row (0 if the label is known "
                "immediately), or a duration such as --horizon 30d."
            )
        if roles.groups and not self.groups:
            raise UsageError(
                f"With --time, a group of {format_list(roles.groups)} can span several splits. "
                "Pass --groups shared if the "
                "model will be applied to the same groups, or --groups apart to drop a group's "
                "rows from later splits."
            )
        split = self.split
        if isinstance(split, NewSplitOptions) and (split.stratify or split.seed is not None):
            raise UsageError("--seed and --stratify apply to random splits, not with --time.")

    def _validate_non_temporal_options(self, roles: Roles) -> None:
        split = self.split
        has_start = isinstance(split, NewSplitOptions) and any(
            boundary.start is not None for boundary in split.boundaries
        )
        if self.read_options.date_format:
            raise UsageError("--date-format requires --time.")
        if roles.label_time or self.horizon is not None or self.read_options.time_unit or has_start:
            raise UsageError(
                "--label-time, --horizon, --time-unit, --validation-start and --test-start "
                "require --time."
            )
        if isinstance(split, PredefinedSplitOptions) and split.purge:
            raise UsageError("--purge drops rows by their label times, so it requires --time.")
        if isinstance(split, NewSplitOptions) and self.groups == "shared" and roles.groups:
            raise UsageError(
                "--groups shared with --group requires --time, since a random split assigns each "
                "group to one split."
            )
