"""The lineage of a matrix: the earlier matrices and steps that its rows and columns come from.

A recorded call links its output to its input. The program's own code between two calls is not
observed, so those links are inferred from equal values.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from foldseal.columnar.arrays import Ints
from foldseal.dataset.dataset import require_not_none
from foldseal.features.occurrences import (
    match_occurrences,
)
from foldseal.frozen_dataclass import identity_dataclass
from foldseal.tracing.events import Application, RecentEvents, SplitCall, TracedRun
from foldseal.tracing.joins import (
    compute_join_keys,
    is_mostly_unique,
    match_columns,
    match_equal_rows,
)
from foldseal.tracing.matrices import (
    ConcatenatedContent,
    Matrix,
    MatrixContent,
    RowView,
    identifies_rows,
    is_irregular,
)

# A subset of rows is searched for in this many of the latest outputs of each line.
_OUTPUTS_PER_LINE = 2
_MIN_CONTAINED_SHARE = 0.98
# The inverses of the identity, and of the functions that commonly reduce the skew of a column.
_INVERSE_FUNCTIONS = np.positive, np.expm1, np.exp, np.square


@identity_dataclass
class _Edge:
    """A link from a matrix to its `parent`."""

    parent: Matrix
    # The parent row of each row, or -1 for a generated row. None if the rows are the same.
    rows: Ints | None = None
    # The parent column of each linked column. None if the link covers whole rows.
    columns: dict[int, int] | None = None
    call: Application | SplitCall | None = None
    # False if `rows` may name any of several equal rows.
    is_exact: bool = True
    # True if the rows could also be in `parent` by chance.
    is_ambiguous: bool = False


@identity_dataclass
class Ancestor:
    """An earlier state of the rows of a view."""

    view: RowView
    # The rows of the original view that `view` has, or None for all.
    positions: Ints | None = None
    # The columns that reach the original view, or None for all.
    columns: frozenset[int] | None = None
    is_exact: bool = True
    # Whether every link from the original view covers whole rows.
    is_whole: bool = True
    # The call whose input this is, and the columns of its output that reach the original view.
    call: Application | SplitCall | None = None
    output_columns: frozenset[int] | None = None
    # The applications between this state and the original view.
    applications: tuple[Application, ...] = ()

    def list_columns(self) -> list[int]:
        """Return the stored columns that reach the original view."""
        columns = self.view.content.columns
        return [column for column in columns if self.columns is None or column in self.columns]


class Lineage:
    """The links between the matrices of one run."""

    def __init__(self, run: TracedRun) -> None:
        self._explicit_edges: dict[MatrixContent, _Edge] = {}
        self._outputs_by_signature = defaultdict[int, list[tuple[Matrix, int]]](list)
        self._matrices_by_shape = defaultdict[tuple[int, int], deque[Matrix]](deque)
        self._first_by_order: dict[int, Matrix] = {}
        for matrix in run.matrices:
            self._matrices_by_shape[matrix.row_count, matrix.content.column_count].append(matrix)
        step_calls = []
        for event in run.events:
            if isinstance(event, SplitCall):
                self._add_split(event)
            elif isinstance(event, Application) and event.output:
                is_new = self._add_application(event, event.output)
                if is_new and event.method != "predict":
                    step_calls.append(event)
        self._step_calls = RecentEvents(step_calls, _OUTPUTS_PER_LINE)
        self._get_edges = cache(self._find_edges)
        self._ancestors: dict[tuple[object, ...], list[Ancestor]] = {}

    def get_producer(self, matrix: Matrix) -> Application | SplitCall | None:
        """Return the call whose output `matrix` is."""
        edge = self._explicit_edges.get(matrix.content)
        return edge.call if edge else None

    def list_ancestors(self, view: RowView, other_row_count: int = 0) -> list[Ancestor]:
        """Return `view` and its earlier states, the nearest first.

        Rows that a matrix could contain by chance are linked to it only if it has at least
        `other_row_count` more rows, which is the size of the other side of the split.
        """
        if (key := (*view.key, other_row_count)) not in self._ancestors:
            ancestors, visited = [Ancestor(view)], set[object]()
            for ancestor in ancestors:
                for parent in self._iter_parents(ancestor, view.row_count + other_row_count):
                    if (state := (parent.view.content, parent.columns)) not in visited:
                        visited.add(state)
                        ancestors.append(parent)
            self._ancestors[key] = ancestors
        return self._ancestors[key]

    def _iter_parents(self, child: Ancestor, min_row_count: int) -> Iterator[Ancestor]:
        for edge in self._get_edges(child.view.matrix):
            if edge.is_ambiguous and edge.parent.row_count < min_row_count:
                continue
            columns = child.columns
            if edge.columns is not None:
                columns = frozenset(
                    parent_column
                    for column, parent_column in edge.columns.items()
                    if child.columns is None or column in child.columns
                )
            rows, positions = child.view.rows, child.positions
            if edge.rows is not None:
                rows = edge.rows if rows is None else edge.rows[rows]
                if len(rows) and rows.min() < 0:
                    kept = np.flatnonzero(rows >= 0)
                    rows, positions = rows[kept], kept if positions is None else positions[kept]
            parent = Ancestor(
                RowView(edge.parent, rows),
                positions,
                columns,
                child.is_exact and edge.is_exact,
                child.is_whole and edge.columns is None,
                edge.call,
                child.columns,
                child.applications,
            )
            if isinstance(call := edge.call, Application):
                # A step's output may depend on every input column.
                columns = columns if call.method == "resample" else None
                parent = replace(parent, columns=columns, applications=(*child.applications, call))
            if parent.columns != frozenset():
                yield parent

    def _add_split(self, split: SplitCall) -> None:
        for index, output in enumerate(split.outputs):
            if output and (source := split.inputs[index // 2]):
                rows = split.folds[0].read_sides(source.row_count)[index % 2]
                self._add_output(output, _Edge(source, rows, call=split))

    def _add_application(self, call: Application, output: Matrix) -> bool:
        source = call.input
        if call.method == "resample" and source:
            rows = match_equal_rows(output.content, source.content)
            edge = _Edge(source, rows, call=call, is_exact=False)
        elif source and source.row_count == output.row_count:
            edge = _Edge(source, call=call)
        else:
            return False
        return self._add_output(output, edge)

    def _add_output(self, output: Matrix, edge: _Edge) -> bool:
        """Register `output`, and return whether its call produced values that are new."""
        content = output.content
        is_new = edge.call is not None and content.first_index >= edge.call.index
        if not is_new or content in self._explicit_edges or content is edge.parent.content:
            return False
        self._explicit_edges[content] = edge
        for column, signature in zip(content.columns, content.column_signatures, strict=True):
            self._outputs_by_signature[signature].append((output, column))
        return True

    def _find_edges(self, matrix: Matrix) -> list[_Edge]:
        if edge := self._explicit_edges.get(matrix.content):
            return [edge]
        if isinstance(content := matrix.content, ConcatenatedContent) and len(content.views) == 1:
            return [_Edge(content.views[0].matrix, content.views[0].rows)]
        edges = self._link_equal_columns(matrix.content)
        linked_columns = {column for edge in edges for column in edge.columns or content.columns}
        if not edges and (edge := self._link_monotonic_image(matrix.content)):
            return [edge]
        if columns := [column for column in matrix.content.columns if column not in linked_columns]:
            edges += self._link_row_subsets(matrix, columns)
        return edges

    def _link_equal_columns(self, content: MatrixContent) -> list[_Edge]:
        """Link each column to the latest earlier output that has it, or its logarithm or root."""
        columns_by_output = defaultdict[Matrix, dict[int, int]](dict)
        unlinked_positions = set(range(len(content.columns)))
        for invert in _INVERSE_FUNCTIONS:
            with np.errstate(all="ignore"):
                signatures = content.compute_signatures(invert(content.sample))
            for position in sorted(unlinked_positions):
                earlier = (
                    (output, column)
                    for output, column in reversed(
                        self._outputs_by_signature.get(signatures[position], ())
                    )
                    if output.content.first_index < content.first_index
                )
                if (match := next(earlier, None)) and identifies_rows(content.sample[position]):
                    columns_by_output[match[0]][content.columns[position]] = match[1]
                    unlinked_positions.remove(position)
            if not unlinked_positions:
                break
        all_columns = {column: column for column in content.columns}
        return [
            _Edge(output)
            if columns == all_columns and output.content.column_count == content.column_count
            else _Edge(output, columns=columns)
            for output, columns in columns_by_output.items()
        ]

    def _link_monotonic_image(self, content: MatrixContent) -> _Edge | None:
        """Link `content` to the first matrix whose columns have the same order, as after `log`."""
        matrices = self._matrices_by_shape[content.row_count, content.column_count]
        while matrices and matrices[0].content.first_index < content.first_index:
            matrix = matrices.popleft()
            self._first_by_order.setdefault(_hash_order(matrix.content), matrix)
        first = self._first_by_order.get(_hash_order(content))
        if first and first.content.first_index < content.first_index:
            return _Edge(first) if any(map(is_irregular, content.sample)) else None
        return None

    def _link_row_subsets(self, matrix: Matrix, columns: list[int]) -> Iterator[_Edge]:
        """Link `columns` to the latest outputs of steps that contain their rows."""
        content, remaining_columns = matrix.content, set(columns)
        for call in self._step_calls.list_before(content.first_index):
            output = require_not_none(call.output)
            if not remaining_columns or output.row_count < matrix.row_count:
                continue
            if edge := _find_subset_edge(matrix, output, sorted(remaining_columns)):
                yield edge
                if not edge.is_ambiguous:
                    remaining_columns -= set(edge.columns or content.columns)


def _hash_order(content: MatrixContent) -> int:
    """Return a hash that increasing functions of the columns do not change."""
    return hash((content.row_count, np.argsort(content.sample, axis=1, kind="stable").tobytes()))


def _find_subset_edge(matrix: Matrix, output: Matrix, columns: list[int]) -> _Edge | None:
    """Return a link to `output` if it has the rows of `matrix`, in all or in some `columns`."""

    def iter_joins() -> Iterator[tuple[dict[int, int] | None, np.ndarray, np.ndarray]]:
        if output.content.column_count == matrix.content.column_count:
            yield None, matrix.content.read_hashes(), output.content.read_hashes()
        if pairs := match_columns(matrix, output, columns):
            yield pairs, *compute_join_keys(matrix.content, output.content, pairs)
        if len(pairs) > 1:
            # Lagged copies of one column do not join together.
            first_pair = dict([next(iter(pairs.items()))])
            yield first_pair, *compute_join_keys(matrix.content, output.content, first_pair)

    for pairs, keys, output_keys in iter_joins():
        rows = match_occurrences(keys, output_keys)
        if np.count_nonzero(rows >= 0) >= _MIN_CONTAINED_SHARE * len(rows):
            is_ambiguous = not is_mostly_unique(output_keys)
            return _Edge(output, rows, pairs, is_exact=False, is_ambiguous=is_ambiguous)
    return None
