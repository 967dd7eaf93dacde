"""The concatenation of the batches of a continued fit."""

from pathlib import Path

from foldseal.tracing.matrices import ConcatenatedContent, Matrix, MatrixContent, RowView


def make_batch(columns):
    return RowView(Matrix(MatrixContent(0, 10, 3, columns, Path(), 0)))


def test_two_continuations_of_one_fit_have_separate_batches():
    first, second, third = make_batch([0, 1, 2]), make_batch([0, 1]), make_batch([1, 2])
    initial = ConcatenatedContent([first], 0)
    left, right = initial.append_view(second, 1), initial.append_view(third, 2)
    assert (initial.views, left.views, right.views) == ([first], [first, second], [first, third])
    assert (left.columns, right.columns, right.row_count) == ([0, 1], [1, 2], 20)
    assert [item.has_content(second.content) for item in (initial, left, right)] == [
        False,
        True,
        False,
    ]
