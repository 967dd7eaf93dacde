"""The options of `check`, validated before the table is read."""

from datetime import timedelta

from foldseal.dataset.schema import Guarantee, ReadOptions, Roles
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import frozen_dataclass

_GUARANTEES: tuple[Guarantee, ...] = ("forward", "interval-disjoint", "disjoint")


@frozen_dataclass
class CheckOptions:
    """The column roles, read options and split constraints for `check`."""

    roles: Roles
    read_options: ReadOptions
    guarantee: Guarantee
    split_column: str | None = None
    fold_column: str | None = None
    no_time: bool = False
    # "shared" or "apart", or None if the caller did not specify it.
    group_mode: str | None = None
    exact_ids: bool = False
    repeated: bool = False
    keys_only: bool = False
    allowed_columns: tuple[str, ...] = ()
    file_column: str | None = None
    # The delay of every label, if the table has no label time column.
    horizon: timedelta | None = None
    # Whether the labels of the last side are kept for `--predictions`.
    has_predictions: bool = False
    # False for one table without a split, which is checked on a trial split.
    has_split: bool = True

    def __post_init__(self) -> None:
        """Raise `UsageError` for invalid or conflicting options."""
        if self.no_time and (self.roles.time or self.roles.label_time):
            raise UsageError("--no-time cannot be combined with --time or --label-time.")
        if self.group_mode not in (None, "shared", "apart"):
            raise UsageError(f"--groups must be shared or apart, not {self.group_mode!r}.")
        if self.group_mode == "apart" and not self.roles.groups:
            raise UsageError("--groups apart requires --group COL.")
        if self.keys_only and self.allowed_columns:
            raise UsageError("--allow-column has no effect with --keys-only, which skips features.")

    @property
    def shares_groups(self) -> bool:
        return self.group_mode == "shared"

    @property
    def separates_groups(self) -> bool:
        return bool(self.roles.groups) and not self.shares_groups


def validate_horizon(horizon: int | timedelta | None, roles: Roles) -> timedelta | None:
    """Return `horizon` as a duration. Raise `UsageError` for a row count or conflicting `roles`."""
    if horizon is None:
        return None
    if roles.label_time:
        raise UsageError("Specify --label-time or --horizon, not both.")
    if not roles.time:
        raise UsageError("--horizon requires --time.")
    if isinstance(horizon, int) and horizon:
        raise UsageError(
            f"--horizon {horizon} counts rows, but rows are usually missing between the sides of "
            "a split. Pass a duration, as in --horizon 30d, or pass --label-time COL."
        )
    return horizon or timedelta(0)


def parse_guarantee(name: str | None, roles: Roles, has_horizon: bool = False) -> Guarantee:
    """Return the guarantee `name`, or the default for `roles`, and check its required roles."""
    requested = name or ("forward" if roles.time or roles.label_time else "disjoint")
    guarantee = next((candidate for candidate in _GUARANTEES if candidate == requested), None)
    if guarantee is None:
        raise UsageError(
            f"--guarantee must be forward, interval-disjoint or disjoint, not {name!r}."
        )
    has_label_times = roles.label_time or has_horizon
    if (guarantee != "disjoint" or has_label_times) and not (roles.time and has_label_times):
        raise UsageError(
            f"--guarantee {guarantee} requires both --time and --label-time. If each label is "
            "known immediately, pass --horizon 0 instead of the latter. If it is known after a "
            "fixed delay, pass that duration, as in --horizon 30d."
        )
    return guarantee
