"""The test labels of a parent, read from the file that `freeze --test-labels` wrote for it."""

from contextlib import suppress
from pathlib import Path

from foldseal.artifacts.test_labels import compute_commitment, read_stored_key
from foldseal.dataset.dataset import Labels, require_not_none
from foldseal.dataset.schema import ReadOptions, Roles
from foldseal.errors import UsageError
from foldseal.results.formatting import format_path
from foldseal.results.result import FindingError
from foldseal.tables.io.source import open_table
from foldseal.tables.parsing.key_join import decode_keys, join_by_key
from foldseal.tables.parsing.labels import LabelColumn
from foldseal.verifying.tables import FrozenTables


def read_parent_test_labels(path: Path, tables: FrozenTables) -> Labels:
    """Return the labels at `path`, in the order of the test keys of `tables`.

    Raise `UsageError` unless they match the contract's HMAC.
    """
    commitment = tables.contract.test_labels_hmac
    if commitment is None:
        raise UsageError(
            "--parent-test-labels cannot be verified, because the parent was frozen without "
            "--test-labels. Omit the option."
        )
    if not path.is_file():
        raise UsageError(f"The --parent-test-labels file {format_path(path)} does not exist.")
    # A reader's message could quote a test label.
    with suppress(FindingError, UsageError):
        key, labels = read_stored_key(path), _read_labels(path, tables)
        if key and labels and compute_commitment(labels, key) == commitment:
            return labels
    raise UsageError(
        f"--parent-test-labels {format_path(path)} does not match the parent's contract. Pass the "
        "unmodified file that `audit freeze --test-labels` wrote for the parent."
    )


def _read_labels(path: Path, tables: FrozenTables) -> Labels | None:
    """Return the label of each test key of `tables`, or None if the file lacks one."""
    contract = tables.contract
    label = require_not_none(contract.roles.label)
    columns = [*contract.roles.key_columns, label]
    with open_table(path, columns, ReadOptions()) as reader:
        table = reader.read_table(columns)
    key_roles = Roles(contract.roles.ids, contract.roles.time)
    keys = decode_keys(table, key_roles, ReadOptions(), contract.time_resolution)
    join = join_by_key(tables.select_split("test"), keys, low_memory=True)
    if len(join.missing_frozen_rows):
        return None
    column = LabelColumn.from_column(
        label, table.get_label_column(label), contract.label_kind, table.decimal_comma
    )
    return column.parse_held_out_rows(join.map_frozen_to_provided_rows(), contract.label_kind)
