"""The search for columns, and prefixes of ids and paths, that identify an undeclared entity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isqrt, log

import numpy as np

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats, Ints, factorize, has_duplicates, unique
from foldseal.dataset.dataset import Dataset
from foldseal.dataset.selection import RowSelection
from foldseal.features.encoding import (
    encode_features,
    get_free_text_mask,
    get_number_mask,
    is_encodable_type,
    update_row_hashes,
)
from foldseal.features.id_prefixes import encode_prefixes, list_prefix_patterns
from foldseal.features.label_agreement import (
    MIN_REPEATED_VALUES,
    LabelAgreement,
    count_repeated_values,
    has_constant_labels,
    is_identifier_type,
    measure_agreement,
    screen_sample,
)
from foldseal.features.loading import FeatureTable, get_feature_name
from foldseal.features.matrix import FeatureMatrix
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tables.io.table import compute_batch_size
from foldseal.tables.parsing.numbers import to_trimmed_text

_SIGNIFICANCE_LEVEL = 1e-5
# A sample of 20 √n rows holds about 200 pairs of one entity, if each entity has two rows.
_SAMPLE_SIZE_FACTOR, _MIN_SAMPLE_SIZE = 20, 2048
# Distinct entities can have an equal attribute, and then an equal label by chance.
_MIN_SHARED_VALUES, _MIN_SHARED_MINORITY_VALUES = 10, 2


@identity_dataclass
class CandidateGroup:
    """A column, or its capture by `pattern`, whose equal values mostly have equal labels."""

    column: str
    pattern: str | None
    # The code of each row's value. A null has a code of its own.
    codes: Ints
    is_text: bool
    has_constant_labels: bool
    agreement: LabelAgreement

    def match_rows(self, fit: RowSelection, held_out: RowSelection) -> tuple[Ints, Ints]:
        """Return the `held_out` rows that share a value with `fit`, and a fit row for each."""
        fit_rows, rows = fit.to_indices(), held_out.to_indices()
        first_rows = np.full(len(self.codes), len(self.codes))
        np.minimum.at(first_rows, self.codes[fit_rows], fit_rows)
        matched_rows = first_rows[self.codes[rows]]
        is_shared = matched_rows < len(self.codes)
        return rows[is_shared], matched_rows[is_shared]


def has_enough_shared_values(shared_labels: Floats) -> bool:
    """Return whether the number of values shared by both sides is significant.

    `shared_labels` holds the label of each shared value.
    """
    shared_labels = shared_labels[~np.isnan(shared_labels)]
    if len(shared_labels) < _MIN_SHARED_VALUES:
        return False
    majority_count = int(np.bincount(factorize(shared_labels)[0]).max())
    return len(shared_labels) - majority_count >= _MIN_SHARED_MINORITY_VALUES


def has_candidate_features(table: FeatureTable, dataset: Dataset, labels: Floats) -> bool:
    """Return whether the first rows of `table` have a candidate group column.

    This determines whether all features are loaded.
    """
    rows, source_rows = _select_leading_rows(dataset)
    sample_labels = labels[rows]
    for values in _read_columns(table, None, source_rows):
        if not is_encodable_type(values.type):
            continue
        encoded_values = encode_features(values)
        if screen_sample(encoded_values, sample_labels) or (
            _is_distinct_text(encoded_values)
            and _screen_patterns(to_trimmed_text(values), sample_labels)
        ):
            return True
    return False


@dataclass
class GroupSearch:
    """A search for undeclared groups in the ids of `dataset` and in optional `features`."""

    table: FeatureTable
    dataset: Dataset
    features: FeatureMatrix | None
    labels: Floats
    # The fit side of the first split.
    fit: RowSelection

    def iter_candidates(self) -> Iterator[CandidateGroup]:
        """Yield each column and prefix whose agreement with the label is significant."""
        row_count = self.dataset.row_count
        sample_rows = np.arange(row_count)
        if row_count > (sample_size := _compute_sample_size(row_count)):
            sample_rows = unique(np.random.RandomState(0).randint(0, row_count, sample_size))
        sample_labels, text_columns = self.labels[sample_rows], []
        for name, values in self._iter_features():
            sample = values[sample_rows]
            if _is_distinct_text(sample):
                text_columns.append(name)
            if screen_sample(sample, sample_labels) is not False:
                yield from self._test_values(name, None, values)
        yield from self._iter_id_prefixes()
        yield from self._iter_feature_prefixes(text_columns)

    def _iter_features(self) -> Iterator[tuple[str, Floats]]:
        """Yield the name and encoded values of each feature."""
        if features := self.features:
            for column, name in enumerate(features.column_names):
                yield name, features[column]

    def _iter_id_prefixes(self) -> Iterator[CandidateGroup]:
        """Yield the candidates among the prefixes of the ids, unless the table is a panel."""
        if self._panel_codes is not None:
            return
        rows = _select_leading_rows(self.dataset)[0]
        # The role columns start with the ids.
        for name, ids in zip(self.table.role_columns, self.dataset.ids, strict=False):
            if ids.is_integer:
                continue
            sample = arrow.take(ids.categories, ids.codes[rows])
            for pattern in _screen_patterns(sample, self.labels[rows]):
                if (prefixes := encode_prefixes(ids.categories, pattern)) is not None:
                    yield from self._test_values(name, pattern, prefixes[ids.codes])

    def _iter_feature_prefixes(self, names: Sequence[str]) -> Iterator[CandidateGroup]:
        """Yield the candidates among the prefixes of the feature columns `names`."""
        if not names:
            return
        rows, source_rows = _select_leading_rows(self.dataset)
        for name, sample in zip(names, _read_columns(self.table, names, source_rows), strict=False):
            if not (patterns := _screen_patterns(to_trimmed_text(sample), self.labels[rows])):
                continue
            all_rows = self.dataset.location.get_source_rows(self.dataset.row_count)
            texts = to_trimmed_text(_read_columns(self.table, [name], all_rows)[0])
            for pattern in patterns:
                if (prefixes := encode_prefixes(texts, pattern)) is not None:
                    yield from self._test_values(name, pattern, prefixes)

    def _test_values(
        self, name: str, pattern: str | None, values: Floats
    ) -> Iterator[CandidateGroup]:
        """Yield the candidate with the encoded `values`, if it is significant."""
        if count_repeated_values(values) < MIN_REPEATED_VALUES or not is_identifier_type(values):
            return
        # Hashing the rows reads every column, so first test without it.
        clusterings = self._declared_clusterings
        if not measure_agreement(values, self.labels, clusterings):
            return
        is_text = not get_number_mask(values).any()
        if self.features and not pattern:
            copy_codes = self._copy_codes
            if is_text and not get_free_text_mask(values).any():
                # Images of one lesion have equal metadata, so a copy on another side counts.
                copy_codes = 2 * copy_codes + self.fit.to_mask(len(values))
            clusterings = [*clusterings, copy_codes]
        agreement = measure_agreement(values, self.labels, clusterings)
        column_count = len(self.features.column_names) if self.features else 0
        max_probability = _SIGNIFICANCE_LEVEL / (column_count + len(self.dataset.ids))
        if agreement and agreement.log_probability < log(max_probability):
            is_constant = has_constant_labels(values, self.labels)
            yield CandidateGroup(
                name, pattern, factorize(values)[0], is_text, is_constant, agreement
            )

    @cached_property
    def _panel_codes(self) -> Ints | None:
        """The code of each row's ids if they repeat over time, and otherwise None."""
        if not (self.dataset.times and self.dataset.ids):
            return None
        return codes if has_duplicates(codes := self.dataset.compute_id_codes()) else None

    @cached_property
    def _declared_clusterings(self) -> list[Ints]:
        """The codes of the known dependencies between rows: groups, and a panel's keys."""
        clusters, times = self.dataset.atomic_clusters, self.dataset.times
        clusterings = [clusters.codes] if clusters else []
        if times and self._panel_codes is not None:
            clusterings += [self._panel_codes, times.time_codes]
        return clusterings

    @cached_property
    def _copy_codes(self) -> Ints:
        """A code that is equal for rows whose features are equal, except for row ids."""
        hashes = np.zeros(self.dataset.row_count, np.uint64)
        for _, values in self._iter_features():
            if not is_identifier_type(values) or count_repeated_values(values):
                hashes = update_row_hashes(hashes, values)
        return factorize(hashes.view(np.int64))[0].astype(np.int64)


def _compute_sample_size(row_count: int) -> int:
    return max(_SAMPLE_SIZE_FACTOR * isqrt(row_count), _MIN_SAMPLE_SIZE)


def _select_leading_rows(dataset: Dataset) -> tuple[Ints, Ints]:
    """Return the indices of a sample that is cheap to read, in `dataset` and in its table."""
    source_rows = dataset.location.get_source_rows(dataset.row_count)
    rows = np.flatnonzero(source_rows < source_rows.min() + _compute_sample_size(len(source_rows)))
    return rows, source_rows[rows]


def _is_distinct_text(encoded_values: Floats) -> bool:
    """Return whether most of `encoded_values` are distinct strings, as ids and paths are."""
    tokens = encoded_values[~get_number_mask(encoded_values) & ~np.isnan(encoded_values)]
    return 2 * len(unique(tokens)) > len(encoded_values)


def _screen_patterns(texts: arrow.Array, labels: Floats) -> list[str]:
    """Return the prefix patterns of the sampled `texts` that may define groups.

    The captures of each pattern are screened for agreement with `labels`.
    """
    return [
        pattern
        for pattern in list_prefix_patterns(texts)
        if (prefixes := encode_prefixes(texts, pattern)) is not None
        and len(unique(prefixes)) > 1
        and screen_sample(prefixes, labels)
    ]


def _read_columns(
    table: FeatureTable, names: Sequence[str] | None, source_rows: Ints
) -> list[arrow.Array]:
    """Return the `source_rows` of the features `names`, or of all features if that is None."""
    with table.open_reader() as reader:
        indices = table.find_feature_columns(reader)
        if names is not None:
            index_by_name = {get_feature_name(reader, index): index for index in indices}
            indices = [index_by_name[name] for name in names]
        if not indices:
            return []
        remaining_count, batches = int(source_rows.max()) + 1, []
        batch_size = min(remaining_count, compute_batch_size(len(indices)))
        for batch in reader.iter_batches(indices, batch_size):
            batches.append([arrow.dictionary_decode(values) for values in batch])
            if (remaining_count := remaining_count - len(batch[0])) <= 0:
                break
    return [
        arrow.take(_concatenate_chunks(chunks), source_rows)
        for chunks in zip(*batches, strict=True)
    ]


def _concatenate_chunks(chunks: Sequence[arrow.Array]) -> arrow.Array:
    """Concatenate `chunks`, as text if the sides store the column in different types."""
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = [
            to_trimmed_text(
                chunk if is_encodable_type(chunk.type) else arrow.make_null_array(len(chunk))
            )
            for chunk in chunks
        ]
    return arrow.concatenate(chunks)
