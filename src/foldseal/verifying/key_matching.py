"""The keys and labels by which a user's feature table is matched with a frozen directory."""

import numpy as np

from foldseal.artifacts.contract import Contract
from foldseal.columnar.arrays import Floats, Ints
from foldseal.dataset.dataset import DecodedTable
from foldseal.dataset.schema import TRAIN, VALIDATION, ReadOptions
from foldseal.features.target import convert_labels_to_floats
from foldseal.tables.io.column_names import find_present_columns
from foldseal.tables.io.table import TableReader
from foldseal.tables.parsing.key_join import KeyJoin, decode_keys
from foldseal.verifying.tables import FrozenTables


def is_matched_by_position(reader: TableReader, contract: Contract) -> bool:
    """Return whether the key of `contract` is the row position, and is no column of `reader`."""
    key_names = contract.roles.key_columns
    return contract.position_key and not find_present_columns(reader.column_names, key_names)


def read_keys(reader: TableReader, contract: Contract, read_options: ReadOptions) -> DecodedTable:
    """Read the key columns of `contract` from `reader`, or else its row positions."""
    key_names = contract.roles.key_columns
    position_name = key_names[0] if is_matched_by_position(reader, contract) else None
    key_table = reader.read_table(key_names, position_name)
    return decode_keys(key_table, contract.roles, read_options, contract.time_resolution)


def get_table_rows(join: KeyJoin) -> Ints:
    """Return the index in the source table of each joined row."""
    dataset = join.provided_dataset
    return dataset.location.get_source_rows(dataset.row_count)[join.provided_indices]


def encode_manifest_labels(tables: FrozenTables) -> Floats:
    """Return the encoded frozen label of each manifest row, or NaN if it has none."""
    labels = np.full(tables.manifest.row_count, np.nan)
    if development_labels := tables.development.label:
        rows = tables.manifest.get_split_rows(TRAIN, VALIDATION).to_indices()
        labels[rows] = convert_labels_to_floats(development_labels)
    return labels
