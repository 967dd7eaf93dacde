"""Search for test keys that two timed directories of the same data both use.

Directories are first compared by their periods, so a chain without reuse reads no table again.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from foldseal.artifacts.chain import Generation
from foldseal.artifacts.contract import ContractFlags
from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import Dataset, DecodedTable
from foldseal.dataset.schema import TEST
from foldseal.dataset.selection import IndexSelection
from foldseal.errors import UsageError
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.model_selection.label_comparison import find_label_mismatches, select_joined_labels
from foldseal.rules.test_reused import ReusedKeys
from foldseal.tables.parsing.key_join import KeyJoin, join_by_key
from foldseal.verifying.options import VerifyOptions
from foldseal.verifying.periods import SplitPeriods, periods_overlap
from foldseal.verifying.tables import FrozenTables
lazy from foldseal.verifying.label_search import load_tables

_SAMPLE_ROWS = 4096
# With fewer shared rows in the sample, the whole development tables are compared.
_MIN_SHARED_SAMPLE_ROWS = 200
# The agreement beyond chance (Cohen's kappa) from which labels are the same data, allowing for
# restatements. Classes of different targets agree more often than numbers do.
_MIN_NUMERIC_AGREEMENT, _MIN_CLASS_AGREEMENT = 0.5, 0.75
_MAX_CHANCE_PROBABILITY = 1e-4


@identity_dataclass
class TimedSplit:
    """A timed directory with valid tables, and its position in a chain."""

    generation: Generation
    periods: SplitPeriods
    # The contract hash of the first generation of its chain.
    root_sha256: str
    # Whether a child has taken over its test rows, by extending it unscored.
    is_superseded: bool


class TestReuse(NamedTuple):
    """Test keys of `split` that `other` also uses."""

    split: TimedSplit
    other: TimedSplit
    keys: ReusedKeys


def find_test_reuse(
    splits: Sequence[TimedSplit], flags: ContractFlags, is_retired: Callable[[Generation], bool]
) -> Iterator[TestReuse]:
    """Yield at most one reuse of the test keys of each of `splits`.

    Of two scored test sets, the later one is said to reuse the earlier one.
    """
    splits = sorted(splits, key=lambda split: split.periods.test or (0, 0))
    scored_tables = {split.periods.table_hashes for split in splits if split.generation.is_scored}
    # An unscored copy of a scored directory has no test left to protect.
    unresolved = {
        split: index
        for index, split in enumerate(splits)
        if split.generation.is_scored
        or not (split.is_superseded or split.periods.table_hashes in scored_tables)
    }
    comparator = _TableComparator(flags)
    for other_index, other in enumerate(splits):
        for split, index in list(unresolved.items()):
            if (
                _may_reuse(split, other, other_index < index)
                and not (is_retired(split.generation) or is_retired(other.generation))
                and (keys := comparator.find_reused_keys(split, other))
            ):
                del unresolved[split]
                yield TestReuse(split, other, keys)


def find_retired_scores(
    splits: Sequence[TimedSplit], flags: ContractFlags, is_retired: Callable[[Generation], bool]
) -> Iterator[tuple[Generation, list[Generation]]]:
    """Yield each active scored generation, with the retired ones that scored keys of its test."""
    scored = [split for split in splits if split.generation.is_scored]
    retired = [split for split in scored if is_retired(split.generation)]
    comparator = _TableComparator(flags)
    for split in scored:
        if split not in retired:
            others = [
                other.generation
                for other in retired
                if _may_reuse(split, other, True) and comparator.find_reused_keys(split, other)
            ]
            yield split.generation, others


def find_used_tests(
    tested: Sequence[Generation], users: Sequence[Generation]
) -> list[tuple[Generation, Generation]]:
    """Return each pair from `tested` and `users` where the second has used test keys of the first.

    A key is used if it is in a development table or a scored test set, of the same data.
    """
    comparator = _TableComparator(ContractFlags())
    read_split = cache(comparator.read_split)
    return [
        (generation, user)
        for generation, user in product(tested, users)
        if (split := read_split(generation))
        and (other := read_split(user))
        and comparator.uses_test_keys(split, other)
    ]


def _may_reuse(split: TimedSplit, other: TimedSplit, is_other_earlier: bool) -> bool:
    """Return whether the periods allow `other` to use test keys of `split`."""
    periods, other_periods = split.periods, other.periods
    if periods.schema != other_periods.schema:
        return False
    if not split.generation.is_scored:
        return periods_overlap(periods.test, other_periods.development)
    return (
        is_other_earlier
        # Copies of one directory have the same record.
        and other.generation.evaluation_sha256 not in (None, split.generation.evaluation_sha256)
        and periods_overlap(periods.test, other_periods.test)
    )


class _SplitSample(NamedTuple):
    """The test rows of a directory, and a sample of its development rows."""

    test: Dataset
    development: Dataset


class _TableComparator:
    """A comparator of tables that holds at most two whole directories in memory."""

    def __init__(self, flags: ContractFlags) -> None:
        self._load_cached = lru_cache(2)(partial(load_tables, options=VerifyOptions(flags=flags)))
        self._get_sample = cache(self._read_sample)

    def read_split(self, generation: Generation) -> TimedSplit | None:
        """Return `generation` as the root of its own chain, if it has valid timed tables."""
        periods = SplitPeriods.from_tables(self._load_cached(generation.directory))
        return periods and TimedSplit(generation, periods, generation.contract_sha256, False)

    def uses_test_keys(self, split: TimedSplit, other: TimedSplit) -> bool:
        """Return whether `other` holds the data of `split`, and has used keys of its test."""
        if split.periods.schema != other.periods.schema:
            return False
        test, tables = self._get_sample(split).test, self._get_tables(other)
        used_rows = tables.manifest if other.generation.is_scored else tables.development
        has_shared_keys = len(_join_datasets(used_rows, test).provided_indices) > 0
        return has_shared_keys and self._has_same_data(split, other)

    def find_reused_keys(self, split: TimedSplit, other: TimedSplit) -> ReusedKeys | None:
        """Return the test keys of `split` that `other` uses, if both hold the same data."""
        sample, other_tables = self._get_sample(split), self._get_tables(other)
        generation = split.generation
        used_rows = (
            other_tables.select_split("test") if generation.is_scored else other_tables.development
        )
        rows = _join_datasets(used_rows, sample.test).provided_indices
        if not len(rows) or not self._has_same_data(split, other):
            return None
        return ReusedKeys(
            generation.display_path,
            generation.contract_sha256,
            other.generation.display_path,
            generation.is_scored,
            sample.test.get_finding_location(rows),
        )

    def _has_same_data(self, split: TimedSplit, other: TimedSplit) -> bool:
        if split.root_sha256 == other.root_sha256:
            return True
        other_development = self._get_tables(other).development
        join = _join_datasets(other_development, self._get_sample(split).development)
        is_complete = join.provided_dataset.row_count < _SAMPLE_ROWS
        if len(join.provided_indices) < _MIN_SHARED_SAMPLE_ROWS and not is_complete:
            join = _join_datasets(other_development, self._get_tables(split).development)
        return _has_equal_labels(join)

    def _get_tables(self, split: TimedSplit) -> FrozenTables:
        tables = self._load_cached(split.generation.directory)
        if not (tables and tables.development.label):
            raise UsageError(f"{split.generation.display_path} changed during its audit.")
        return tables

    def _read_sample(self, split: TimedSplit) -> _SplitSample:
        tables = self._get_tables(split)
        manifest, development = tables.manifest, tables.development
        sample_size = min(development.row_count, _SAMPLE_ROWS)
        sample_rows: Ints = np.linspace(0, development.row_count - 1, sample_size).astype(np.intp)
        # Selecting by index copies the rows, so that the tables can be freed.
        return _SplitSample(
            manifest.select_rows(IndexSelection(manifest.get_split_rows(TEST).to_indices())),
            development.select_rows(IndexSelection(sample_rows)),
        )


def _join_datasets(dataset: Dataset, other: Dataset) -> KeyJoin:
    return join_by_key(dataset, DecodedTable(other, []), low_memory=True)


def _has_equal_labels(join: KeyJoin) -> bool:
    """Return whether the labels of the joined rows agree far more often than by chance."""
    if not (row_count := len(join.provided_indices)):
        return False
    actual, expected = select_joined_labels(join)
    agreement = 1 - find_label_mismatches(actual, expected, single_precision=True).mean()
    chance = np.square(np.unique_counts(expected.values).counts / row_count).sum()
    min_kappa = _MIN_NUMERIC_AGREEMENT if expected.kind == "numeric" else _MIN_CLASS_AGREEMENT
    return bool(
        chance**row_count <= _MAX_CHANCE_PROBABILITY
        and agreement - chance >= min_kappa * (1 - chance)
    )
