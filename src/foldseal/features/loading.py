"""Loading of a table's feature columns, which are the columns without a role."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import accumulate, pairwise
from math import log, sqrt

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, make_chunk_slices, sample_indices
from foldseal.columnar.threads import map_in_threads
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.schema import ReadOptions
from foldseal.dataset.selection import ComplementSelection, IndexSelection
from foldseal.features.encoding import (
    FileSeparatorCounts,
    SeparatorCounts,
    compute_median_tolerance,
    compute_rounding_tolerance,
    encode_features,
    get_default_thousands_separator,
    get_number_mask,
    is_encodable_type,
)
from foldseal.features.matrix import FeatureMatrix, SpooledBlock, SpoolFile, open_spool_file
from foldseal.features.preprocessing_leakage import TargetEncodingTable
from foldseal.features.target import encode_labels, nullify_placeholders, resolve_null_tokens
from foldseal.files import make_unreadable_file_error
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import format_list
from foldseal.results.result import FindingError, Limitation
from foldseal.tables.io.concat import ConcatenatedReader
from foldseal.tables.io.source import open_table
from foldseal.tables.io.table import TableReader, compute_batch_size
from foldseal.tables.io.table_types import TableLike
from foldseal.tables.parsing.numbers import nullify_missing_values

_TEXT_BATCH_ROWS = 2048
# Encoding a string column temporarily takes about ten times its size.
_MAX_COLUMN_BATCH_BYTES = 8 << 20
_MIN_ADDEND_COUNT = 5
_MAX_LOG_PROBABILITY = log(1e-6)
# Relative error of a sum in float64.
_SUM_RELATIVE_ERROR = 1e-12

_UNSUPPORTED_TYPE_MESSAGE = "not examined (list, struct or binary type)"
_AMBIGUOUS_NUMBER_MESSAGE = "ambiguous thousands or decimal separator"


def find_totals_rows(features: FeatureMatrix, file_row_counts: Sequence[int]) -> list[int]:
    """Return the index of each file's first or last row if it is the sum of its other rows.

    A totals row would distort every feature statistic. At least half of the row's nonzero numbers
    must be sums, and match too precisely for a coincidence.
    """
    candidates = {
        row: slice(start, stop)
        for start, stop in pairwise(accumulate(file_row_counts, initial=0))
        for row in (start, stop - 1)
        if stop - start > _MIN_ADDEND_COUNT
    }
    match_margins, log_probabilities = dict.fromkeys(candidates, 0), dict.fromkeys(candidates, 0.0)
    for column in features.column_indices:
        remaining_count = len(features.column_names) - column
        if all(margin + remaining_count < 0 for margin in match_margins.values()):
            return []
        encoded_values = features[column]
        for row, file_rows in candidates.items():
            if encoded_values[row] != 0 and get_number_mask(encoded_values[row : row + 1])[0]:
                probability = _estimate_sum_probability(
                    encoded_values[file_rows], row - file_rows.start
                )
                match_margins[row] += -1 if probability is None else 1
                log_probabilities[row] += log(probability or 1)
    return [
        row
        for row in candidates
        if match_margins[row] >= 0 and log_probabilities[row] < _MAX_LOG_PROBABILITY
    ]


@frozen_dataclass
class LoadedFeatures:
    """The loaded features of a table. `features` and `labels` have one row per dataset row."""

    features: FeatureMatrix
    labels: Floats | None
    # The features of all table rows, if the dataset omits some of them.
    full_table_features: FeatureMatrix | None
    labelled_table: TargetEncodingTable | None
    limitations: tuple[Limitation, ...]

    @property
    def byte_count(self) -> int:
        return 8 * self.features.row_count * len(self.features.column_names)


@frozen_dataclass
class FeatureTable:
    """A table whose columns are features, except for `role_columns` and `allowed_columns`.

    `table` is either an open reader, which is reused and left open, or a table that yields the same
    rows each time it is opened.
    """

    table: TableLike | TableReader
    read_options: ReadOptions
    role_columns: Sequence[str]
    allowed_columns: Sequence[str] = ()
    label_column: str | None = None
    # The column of paths whose files are compared.
    file_column: str | None = None
    # Whether an entity may occur on both sides, as `--groups shared` declares.
    shares_groups: bool = False
    # The cells of `label_column` in each input file, if they have already been read.
    label_cells: Sequence[arrow.Array] = ()

    def find_feature_columns(self, reader: TableReader) -> list[int]:
        """Return the index of each feature column in `reader`."""
        return reader.find_remaining_columns(*self.role_columns, *self.allowed_columns)

    def count_features(self) -> int:
        """Return the number of feature columns."""
        with self.open_reader() as reader:
            return len(self.find_feature_columns(reader))

    @contextmanager
    def load_features(self, dataset: Dataset, column_stride: int = 1) -> Iterator[LoadedFeatures]:
        """Read the features, and yield them aligned with the rows of `dataset`.

        Only every `column_stride`-th feature column is read.
        """
        with open_spool_file() as spool:
            with self.open_reader() as table_reader:
                feature_indices = self.find_feature_columns(table_reader)[::column_stride]
                label_indices = (
                    list(table_reader.locate_columns([self.label_column]).values())
                    if self.label_column
                    else []
                )
                feature_reader = _FeatureReader(
                    spool, feature_indices, label_indices, self.read_options.missing_values
                )
                all_columns, file_row_counts, ambiguous_columns = feature_reader.read_features(
                    table_reader, self.label_cells
                )
            arrow.release_memory()
            rows = IndexSelection(dataset.location.get_source_rows(dataset.row_count))
            if all_columns.column_names and rows.indices.max(initial=-1) >= all_columns.row_count:
                raise _make_changed_table_error(table_reader.file_name)
            totals_rows = np.array(find_totals_rows(all_columns, file_row_counts), np.intp)
            _reject_totals_rows(dataset, rows.indices, totals_rows)
            unsupported_columns = feature_reader.unsupported_columns
            features = all_columns.select_columns(
                [
                    column
                    for column in range(len(feature_indices))
                    if column not in unsupported_columns
                ]
            )
            columns_by_message = {
                _UNSUPPORTED_TYPE_MESSAGE: sorted(unsupported_columns),
                _AMBIGUOUS_NUMBER_MESSAGE: ambiguous_columns,
            }
            names = all_columns.column_names
            limitations = (
                Limitation(f"{message}: {format_list(names[column] for column in columns)}")
                for message, columns in columns_by_message.items()
                if columns
            )
            data_features, label_column = (
                features,
                all_columns.select_columns(range(len(feature_indices), len(names))),
            )
            dataset_rows = rows.indices
            if len(totals_rows):
                data_rows = ComplementSelection(IndexSelection(totals_rows), features.row_count)
                data_features, label_column = (
                    features.select_rows(data_rows),
                    label_column.select_rows(data_rows),
                )
                dataset_rows = np.searchsorted(data_rows.to_indices(), dataset_rows)
            store = LoadedFeatures(
                features.select_rows(rows),
                resolve_null_tokens(rows.take(all_columns[len(feature_indices)]))
                if label_indices
                else None,
                data_features if data_features.row_count > dataset.row_count else None,
                TargetEncodingTable(data_features, label_column, dataset_rows)
                if label_indices
                else None,
                tuple(limitations),
            )
            del rows, dataset_rows
            yield store

    def iter_feature_batches(self, column_name: str) -> Iterator[arrow.Array]:
        """Yield the original values of the feature `column_name`, for all rows of the table."""
        with self.open_reader() as reader:
            column_index = next(
                index
                for index in self.find_feature_columns(reader)
                if get_feature_name(reader, index) == column_name
            )
            yield from iter_column_batches(reader, column_index)

    def open_reader(self) -> AbstractContextManager[TableReader]:
        """Open `table`, or return it without taking ownership if it is already a reader."""
        if isinstance(self.table, TableReader):
            return nullcontext(self.table)
        return open_table(self.table, self.role_columns, self.read_options)


def iter_column_batches(reader: TableReader, column_index: int) -> Iterator[arrow.Array]:
    """Yield the values of one column of `reader`, in batches that are small even for long text."""
    for (values,) in reader.iter_batches([column_index], _TEXT_BATCH_ROWS):
        for rows in make_chunk_slices(len(values), _TEXT_BATCH_ROWS):
            yield arrow.dictionary_decode(values[rows])


def read_labels(
    reader: TableReader,
    dataset: Dataset,
    label_column: str,
    label_cells: Sequence[arrow.Array] = (),
) -> Floats | None:
    """Return the encoded label of each row of `dataset`, or None if the column is unusable.

    `label_cells` is as in `FeatureTable`.
    """
    cells = label_cells or (
        values
        for column_index in reader.find_column_indices([label_column])
        for values in iter_column_batches(reader, column_index)
    )
    batches = [
        encode_labels(values) if is_encodable_type(values.type) else np.full(len(values), np.nan)
        for values in map(arrow.dictionary_decode, cells)
    ]
    if not batches:
        return None
    labels = np.concatenate(batches)[dataset.location.get_source_rows(dataset.row_count)]
    return nullify_placeholders(resolve_null_tokens(labels), dataset)


def _make_changed_table_error(file_name: str) -> FindingError:
    return make_unreadable_file_error(
        file_name,
        "The table's row count changed while it was being read.",
        "Run the command again.",
    )


def _split_large_batches(batches: Iterable[list[arrow.Array]]) -> Iterator[list[arrow.Array]]:
    """Yield `batches`, in slices wherever a column exceeds `_MAX_COLUMN_BATCH_BYTES`."""
    for batch in batches:
        text_sizes = (values.nbytes for values in batch if arrow.is_string_type(values.type))
        if (slice_count := max(text_sizes, default=0) // _MAX_COLUMN_BATCH_BYTES + 1) == 1:
            yield batch
            continue
        for rows in make_chunk_slices(len(batch[0]), len(batch[0]) // slice_count + 1):
            yield [values[rows] for values in batch]


def get_feature_name(reader: TableReader, column_index: int) -> str:
    """Return the trimmed name of a column, or its number if it has none."""
    return reader.column_names[column_index].strip() or f"#{column_index + 1}"


def _estimate_sum_probability(encoded_values: Floats, row: int) -> float | None:
    """Return the probability that the value at `row` equals the sum of the others by chance.

    Return None if it does not equal that sum.
    """
    total, other_values = (
        float(encoded_values[row]),
        encoded_values[1:] if row == 0 else encoded_values[:-1],
    )
    is_numeric = get_number_mask(other_values)
    addends = other_values if is_numeric.all() else other_values[is_numeric]
    sample = addends[sample_indices(len(addends))]
    max_error = min(0.5, float(compute_rounding_tolerance(encoded_values[row : row + 1])[0]))
    if (sample != np.rint(sample)).any():
        # A spreadsheet sums unrounded values, and exports rounded ones.
        step = compute_median_tolerance(sample[sample != 0])
        max_error = min(max_error, 10 * step) + 2 * step * sqrt(len(addends))
    max_error += abs(total) * _SUM_RELATIVE_ERROR
    if abs(float(addends.sum()) - total) > max_error:
        return None
    if (addend_count := int(np.count_nonzero(addends))) < _MIN_ADDEND_COUNT:
        return 1.0
    max_addend = float(np.abs(addends).max())
    probability = min(1.0, 2 * max_error / max(abs(total), max_addend))
    return probability / addend_count if abs(total) > max_addend else probability


def _reject_totals_rows(dataset: Dataset, dataset_rows: Ints, totals_rows: Ints) -> None:
    """Raise `FindingError` if the table indices `dataset_rows` include one of `totals_rows`."""
    if len(totals_rows) and len(indices := np.flatnonzero(np.isin(dataset_rows, totals_rows))):
        index, location = int(indices[0]), dataset.location
        raise make_unreadable_file_error(
            location.get_file(index),
            f"The table has a totals row: {dataset.format_key(index)} is the sum of the "
            "other rows.",
            "Delete the totals row. It distorts feature statistics, which can mask a leak.",
            location.get_line_number(index),
        )


@frozen_dataclass
class _InputFile:
    """The batch iterator and decimal convention of one input file."""

    iter_batches: Callable[[Sequence[int], int], Iterator[list[arrow.Array]]]
    decimal_comma: bool

    def with_label_cells(self, label_cells: arrow.Array, file_name: str) -> _InputFile:
        """Return a file that takes the last requested column from `label_cells`."""

        def iter_batches(indices: Sequence[int], batch_size: int) -> Iterator[list[arrow.Array]]:
            if len(indices) == 1:
                for rows in make_chunk_slices(len(label_cells), batch_size):
                    yield [label_cells[rows]]
                return
            start = 0
            for batch in self.iter_batches(indices[:-1], batch_size):
                if (stop := start + len(batch[0])) > len(label_cells):
                    raise _make_changed_table_error(file_name)
                yield [*batch, label_cells[start:stop]]
                start = stop

        return _InputFile(iter_batches, self.decimal_comma)


def _list_input_files(reader: TableReader) -> list[_InputFile]:
    """Return one entry for each file of `reader`, because each may have its own number format."""
    if not isinstance(reader, ConcatenatedReader):
        return [_InputFile(reader.iter_batches, reader.decimal_comma)]
    return [
        _InputFile(partial(reader.iter_side_batches, side), side.decimal_comma)
        for side in reader.side_readers.values()
    ]


class _FeatureReader:
    """A reader that writes the encoded feature columns, then the label column, to a spool."""

    def __init__(
        self,
        spool: SpoolFile,
        feature_indices: list[int],
        label_indices: list[int],
        missing_values: Sequence[str],
    ) -> None:
        self._spool, self._missing_values = spool, missing_values
        self._column_indices, self._feature_count = (
            [*feature_indices, *label_indices],
            len(feature_indices),
        )
        self.unsupported_columns: set[int] = set()

    def read_features(
        self, reader: TableReader, label_cells: Sequence[arrow.Array]
    ) -> tuple[FeatureMatrix, list[int], list[int]]:
        """Return the features, each file's row count, and the columns of ambiguous numbers."""
        files = _list_input_files(reader)
        if label_cells:
            files = [
                file.with_label_cells(cells, reader.file_name)
                for file, cells in zip(files, label_cells, strict=True)
            ]
        defaults = [
            [get_default_thousands_separator(file.decimal_comma)] * len(self._column_indices)
            for file in files
        ]
        results = list(map(self._read_file, files, defaults, strict=True))
        all_blocks, row_counts, ambiguous_columns = list[SpooledBlock](), [], set[int]()
        for file, default_separators, (blocks, file_counts) in zip(
            files, defaults, results, strict=True
        ):
            formats = file_counts.infer_formats(counts for _, counts in results)
            ambiguous_columns |= {
                index for index, number_format in enumerate(formats) if number_format.is_ambiguous
            }
            separators = [number_format.thousands_separator for number_format in formats]
            # The last row may determine a column's format, so reread the file if the default was
            # wrong.
            all_blocks += (
                blocks if separators == default_separators else self._read_file(file, separators)[0]
            )
            row_counts.append(sum(block.row_count for block in blocks))
        names = [get_feature_name(reader, index) for index in self._column_indices]
        return FeatureMatrix(names, self._spool, all_blocks), row_counts, sorted(ambiguous_columns)

    def _read_file(
        self, file: _InputFile, thousands_separators: list[str]
    ) -> tuple[list[SpooledBlock], FileSeparatorCounts]:
        """Encode and spool `file`, and return its blocks and separator counts."""
        column_indices, decimal_comma = self._column_indices, file.decimal_comma
        column_counts = [SeparatorCounts()] * len(column_indices)

        def store_block(
            block: list[arrow.Array],
        ) -> tuple[SpooledBlock, dict[int, SeparatorCounts]]:
            """Encode and spool `block`, and count the separators in its string columns."""
            encoded_values, block_counts = np.empty((len(block), len(block[0]))), {}
            for column, raw_values in enumerate(map(arrow.dictionary_decode, block)):
                if not is_encodable_type(raw_values.type):
                    encoded_values[column] = np.nan
                    self.unsupported_columns.add(column)
                    continue
                values = nullify_missing_values(raw_values, self._missing_values, decimal_comma)
                if arrow.is_string_type(values.type):
                    block_counts[column] = SeparatorCounts.from_strings(
                        arrow.to_strings(values), decimal_comma
                    )
                separator = thousands_separators[column]
                encoded_values[column] = (
                    encode_features(values, separator, ignore_punctuation=True)
                    if column < self._feature_count
                    else encode_labels(values, separator)
                )
            return SpooledBlock.from_columns(self._spool, encoded_values), block_counts

        # Use smaller batches, because several are in memory at once.
        blocks = (
            file.iter_batches(column_indices, compute_batch_size(4 * len(column_indices)))
            if column_indices
            else ()
        )
        spooled_blocks = []
        for spooled_block, block_counts in map_in_threads(
            store_block, _split_large_batches(blocks), 2
        ):
            spooled_blocks.append(spooled_block)
            for column, counts in block_counts.items():
                if counts.decimal_counts or counts.ambiguous_counts or counts.has_integers:
                    column_counts[column] = SeparatorCounts.merge_counts(
                        [column_counts[column], counts]
                    )
        return spooled_blocks, FileSeparatorCounts(column_counts, decimal_comma)
