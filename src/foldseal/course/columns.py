"""The course's column roles, and detection of its layout."""

from collections.abc import Sequence
from dataclasses import replace

from foldseal.dataset.schema import (
    SPLIT_NAMES,
    LabelKind,
    Roles,
    TimeResolution,
    normalize_column_name,
)
from foldseal.tables.io.column_names import find_present_columns

COURSE_ROLES = Roles(("order_book_id",), "prediction_date", "label_date", label="y")


def is_course_layout(
    roles: Roles, resolution: TimeResolution, label_kind: LabelKind, splits: Sequence[str]
) -> bool:
    """Return whether the arguments match the course layout.

    `roles`, `resolution`, `label_kind` and `splits` must all match.
    """
    return (roles, resolution, label_kind, tuple(splits)) == (
        COURSE_ROLES,
        TimeResolution(),
        "binary",
        SPLIT_NAMES,
    )


def get_expected_columns(requested_columns: list[str]) -> list[str]:
    """Return the column names used to distinguish the header row from a title row.

    These are `requested_columns`. If that is empty, they are the course's default columns, which
    are the only columns that need not be specified by an option.
    """
    return requested_columns or COURSE_ROLES.non_label_columns


def apply_course_roles(roles: Roles, column_names: list[str], has_horizon: bool) -> Roles:
    """Return `roles` with the course's defaults, if `column_names` has the course's key."""
    course_roles = COURSE_ROLES
    if len(find_present_columns(column_names, course_roles.key_columns)) < len(
        course_roles.key_columns
    ):
        return roles
    if roles.time and normalize_column_name(roles.time) != course_roles.time:
        return roles
    label_time, label = (
        name if name and find_present_columns(column_names, [name]) else None
        for name in (course_roles.label_time, course_roles.label)
    )
    return replace(
        roles,
        ids=roles.ids or course_roles.ids,
        time=course_roles.time,
        label_time=roles.label_time or (None if has_horizon else label_time),
        label=roles.label or label,
    )


def get_label_time_column(time_column: str) -> str | None:
    """Return the column name for a label time that is derived from a horizon."""
    return COURSE_ROLES.label_time if time_column == COURSE_ROLES.time else "label_time"
