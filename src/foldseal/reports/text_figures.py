"""Charts, tables and timelines, drawn as lines of text."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

from foldseal.reports.scores import ChartRow, ReportBlock, ScoreChart, ScoreTable
from foldseal.reports.styled_lines import LINE_WIDTH, StyledLine, build_heading, build_line
from foldseal.results.evidence import Timeline, TimelineLane
from foldseal.results.formatting import (
    escape_ci_commands,
    escape_unprintable_text,
    get_display_width,
    pad_text_to_width,
    truncate_value,
)
from foldseal.results.scores import format_interval, format_number

_MAX_NAME_WIDTH = 22
_MIN_CHART_WIDTH = 23
_CHART_STYLES = {
    "O": "bold blue",
    "-": "blue",
    "[": "blue",
    "]": "blue",
    "+": "green",
    "|": "yellow",
}
_TIMELINE_SYMBOLS = {"fit": "#", "purged": "x", "scored": "=", "labels": "."}
_TIMELINE_STYLES = {"#": "blue", "x": "yellow", "=": "green", ".": "yellow"}
_TIMELINE_LEGEND = {"fit": "fit", "purged": "purged", "scored": "scored", "labels": "label span"}


def render_blocks(blocks: Iterable[ReportBlock]) -> Iterator[StyledLine]:
    """Yield the lines of the charts, tables and sentences in `blocks`, fitted to `LINE_WIDTH`."""
    for block in blocks:
        if isinstance(block, ScoreChart):
            yield from _render_chart(block)
        elif isinstance(block, ScoreTable):
            yield from _render_table(block)
        else:
            yield from (
                build_line("  ", part)
                for part in wrap(block, LINE_WIDTH - 2, break_on_hyphens=False)
            )


def render_timeline(timeline: Timeline) -> Iterator[StyledLine]:
    """Yield the lines of `timeline`, which are only a table of counts if it has no segments."""
    names = [escape_unprintable_text(truncate_value(lane.name)) for lane in timeline.lanes]
    count_names = list(dict.fromkeys(kind for lane in timeline.lanes for kind in lane.counts))
    counts = [count_names] + [
        [f"{lane.counts.get(count_name, 0):,}" for count_name in count_names]
        for lane in timeline.lanes
    ]
    widths = [max(map(len, column)) + 1 for column in zip(*counts, strict=True)]
    formatted_numbers = ["".join(map(str.rjust, row, widths, strict=True)) for row in counts]
    indent = max(map(get_display_width, names)) + 3
    yield from build_heading(timeline.title)
    if not timeline.segment_types:
        yield from _style_table_rows(
            [
                pad_text_to_width(f"  {name}", indent) + row
                for name, row in zip(["", *names], formatted_numbers, strict=True)
            ]
        )
        if timeline.omitted_lane_count:
            yield build_line("  ", (f"and {timeline.omitted_lane_count:,} more", "dim"))
        return
    label_width = len(timeline.first) + len(timeline.last) + 1
    width = max(LINE_WIDTH - indent - sum(widths) - 1, 20)
    axis = timeline.first + timeline.last.rjust(width - len(timeline.first))
    if label_width > width:
        yield build_line(" " * indent, (f"{timeline.first} to {timeline.last}", "dim"))
        axis = " " * width
    yield build_line(" " * indent, (f"{axis} {formatted_numbers[0]}", "dim"), wraps=False)
    for name, lane, row in zip(names, timeline.lanes, formatted_numbers[1:], strict=True):
        cells = [(cell, _TIMELINE_STYLES.get(cell, "")) for cell in _draw_timeline_row(lane, width)]
        yield build_line(pad_text_to_width(f"  {name}", indent), *cells, f" {row}", wraps=False)
    legend = [
        f"{_TIMELINE_SYMBOLS[kind]} {_TIMELINE_LEGEND[kind]}" for kind in timeline.segment_types
    ]
    if timeline.omitted_lane_count:
        legend.append(f"({timeline.omitted_lane_count:,} more not drawn)")
    yield build_line(" " * indent, ("   ".join(legend), "dim"))


def _draw_timeline_row(lane: TimelineLane, width: int) -> list[str]:
    """Return the `width` characters that plot `lane`, at least one character per segment."""
    cells = [" "] * width
    for segment_type, start, stop in lane.segments:
        start_index = min(math.floor(start * width + 0.5), width - 1)
        stop_index = max(math.floor(stop * width + 0.5), start_index + 1)
        cells[start_index:stop_index] = _TIMELINE_SYMBOLS[segment_type] * (stop_index - start_index)
    return cells


def _render_table(table: ScoreTable) -> Iterator[StyledLine]:
    """Yield the lines of `table`. Columns that exceed `LINE_WIDTH` continue in a table below."""
    yield from build_heading(table.title)
    name_column, *value_columns = zip_longest(table.header, *table.rows, fillvalue="")
    names = _left_align_names([_truncate_name(name) for name in name_column])
    rows = names
    for column in map(_right_align_cells, value_columns):
        if rows is not names and get_display_width(rows[0] + column[0]) > LINE_WIDTH:
            yield from (*_style_table_rows(rows), StyledLine())
            rows = names
        rows = [row + cell for row, cell in zip(rows, column, strict=True)]
    yield from _style_table_rows(rows)


def _style_table_rows(rows: list[str]) -> list[StyledLine]:
    """Return `rows` as unwrapped lines, with a dimmed header."""
    return [
        build_line((rows[0], "dim"), wraps=False),
        *(build_line(row, wraps=False) for row in rows[1:]),
    ]


def _render_chart(chart: ScoreChart) -> Iterator[StyledLine]:
    """Yield the title, axis, rows and legend of `chart`."""
    bars, has_intervals = chart.bars, any(bar.interval for bar in chart.bars)
    marks = [" ", *("*" if bar.is_marked else " " for bar in bars)]
    columns = [["", *(format_number(bar.value) for bar in bars)]]
    if has_intervals:
        columns.append(["95% interval", *(format_interval(bar.interval) for bar in bars)])
    formatted_numbers = list(map("".join, zip(*map(_right_align_cells, columns), strict=True)))
    max_width = min(LINE_WIDTH - len(formatted_numbers[0]) - _MIN_CHART_WIDTH - 4, _MAX_NAME_WIDTH)
    names = _left_align_names(["", *(_truncate_name(bar.name, max_width) for bar in bars)])
    texts = [
        mark + name[1:] + statistic
        for mark, name, statistic in zip(marks, names, formatted_numbers, strict=True)
    ]
    width = LINE_WIDTH - get_display_width(texts[0]) - 2
    low, high = format_number(chart.low), format_number(chart.high)
    yield from build_heading(chart.title)
    yield build_line((f"{texts[0]}  {low} {high.rjust(width - len(low) - 1)}", "dim"), wraps=False)
    for text, bar in zip(texts[1:], bars, strict=True):
        cells = [(cell, _CHART_STYLES.get(cell, "")) for cell in _draw_chart_row(chart, bar, width)]
        yield build_line(f"{text}  ", *cells, wraps=False)
    legend = ["O score"]
    if has_intervals:
        legend.append("[--] interval")
    if any(bar.folds for bar in bars):
        legend.append("+ a fold")
    if chart.baseline is not None:
        legend.append(f"| baseline {format_number(chart.baseline)}")
    yield build_line(("   ".join(legend).rjust(LINE_WIDTH), "dim"), wraps=False)


def _draw_chart_row(chart: ScoreChart, bar: ChartRow, width: int) -> list[str]:
    """Return the `width` characters that plot `bar` on the axis of `chart`."""

    def get_column_index(value: float) -> int:
        return round(chart.normalize_value(value) * (width - 1))

    cells = [" "] * width
    marks = [(chart.baseline, "|"), *((value, "+") for value in bar.folds)]
    if bar.interval:
        low, high = bar.interval
        cells[get_column_index(low) : get_column_index(high)] = "-" * (
            get_column_index(high) - get_column_index(low)
        )
        marks += [(low, "["), (high, "]")]
    for value, mark in [*marks, (bar.value, "O")]:
        if value is not None:
            cells[get_column_index(value)] = mark
    return cells


def _right_align_cells(cells: Sequence[str]) -> list[str]:
    """Right-align `cells` to a common width, with a two-space margin."""
    width = max(map(len, cells)) + 2
    return [cell.rjust(width) for cell in cells]


def _left_align_names(names: list[str]) -> list[str]:
    """Left-align `names` to a common display width, with a two-space indent."""
    width = max(map(get_display_width, names))
    return [f"  {pad_text_to_width(name, width)}" for name in names]


def _truncate_name(name: str, max_width: int = _MAX_NAME_WIDTH) -> str:
    """Truncate `name` to `max_width` by removing characters from its middle.

    The suffix is preserved, because model names often differ only in their suffix.
    """
    if get_display_width(name := escape_ci_commands(escape_unprintable_text(name))) <= max_width:
        return name
    affix_length = max_width // 2
    while (
        get_display_width(shortened := f"{name[:affix_length]}..{name[-affix_length:]}") > max_width
    ):
        affix_length -= 1
    return shortened
