"""The text report, for a terminal or a log. Its first line is the verdict."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from foldseal.reports import scores, verdicts
from foldseal.reports.finding_groups import describe_other_folds, group_findings
from foldseal.reports.locations import format_location
from foldseal.reports.report import Report
from foldseal.reports.styled_lines import LINE_WIDTH, StyledLine, build_heading, build_line
from foldseal.reports.text_figures import render_blocks, render_timeline
from foldseal.results.catalog import Rule
from foldseal.results.evidence import ReportSection, merge_sections
from foldseal.results.formatting import (
    escape_unprintable_text,
    format_count,
    format_list,
    get_display_width,
    pad_text_to_width,
)
from foldseal.results.result import Audit, FailureNote, Finding
from foldseal.results.scores import BaseScore, RecordNote, SubmissionRank

_STATUS_LABELS = {
    "passed": ("ok", "green"),
    "failed": ("FAIL", "bold red"),
    "skipped": ("skip", "yellow"),
}
_MAX_VERBOSE_FINDINGS = 50
_MAX_BRIEF_FINDINGS = 3
# The line limits of a passing report without `--verbose`.
_MAX_VERIFY_LINES = 20
_MAX_FOLDS_LINES = 40
_MAX_LISTED_DIRECTORIES = 8


def render_text(report: Report, verbose: bool = False) -> str:
    """Return `report` as plain text."""
    return "".join(f"{line}\n" for line in render_lines(report, verbose))


def render_lines(report: Report, verbose: bool) -> Iterator[StyledLine]:
    """Yield the styled lines of `report`. Checks and details are shown only if `verbose`."""
    if len(report.audits) != 1:
        yield from _render_multiple_audits(report, verbose)
    elif verbose:
        yield from _render_verbose_audit(report.audits[0])
    elif not report.ok:
        yield from _render_failed_audit(report.audits[0])
    elif "exported_rows" in report.audits[0].evidence:
        yield _render_verdict(report.audits[0])
        yield from _render_notes(
            scores.list_general_notes(report.audits[0].exclude_types(RecordNote), verbose=False)
        )
    elif verdicts.is_directory_audit(report.audits[0]):
        yield from _render_passed_directory(report.audits[0])
    else:
        yield from _render_passed_audit(report.audits[0])


def _render_passed_directory(audit: Audit) -> list[StyledLine]:
    """Return the verdict, evidence and notes of a frozen directory, within its line limit.

    To meet the limit, first the blank lines are omitted, and then the last notes.
    """
    sections = merge_sections(audit.results.evidence, verbose=False)
    if score_rows := [
        ("test score", f"{score.summary}, from the record")
        for score in audit.get_evidence(BaseScore)
    ]:
        sections[0].rows.extend(score_rows)
    lines, max_line_count = [_render_verdict(audit), *_render_sections(sections)], _MAX_VERIFY_LINES
    if verdicts.is_folds_audit(audit):
        max_line_count = _MAX_FOLDS_LINES
        # The first plan is the selected one.
        for timeline in [timeline for timeline in audit.timelines if not timeline.verbose_only][:1]:
            lines += render_timeline(timeline)
    notes = list(
        map(build_line, scores.list_general_notes(audit.exclude_types(RecordNote), verbose=False))
    )
    separator = [StyledLine()] if notes else []
    if _count_terminal_lines(spaced_lines := [*lines, *separator, *notes]) <= max_line_count:
        return spaced_lines
    lines = [line for line in lines if line.spans]
    if _count_terminal_lines([*lines, *notes]) <= max_line_count:
        return [*lines, *notes]
    while notes and _count_terminal_lines([*lines, notes[0]]) < max_line_count:
        lines.append(notes.pop(0))
    if notes:
        lines.append(build_line((f"--verbose adds {format_count(len(notes), 'note')}.", "dim")))
    return lines


def _render_passed_audit(audit: Audit) -> Iterator[StyledLine]:
    """Yield the verdict of a passing `audit`, its scores or else its evidence, and its notes."""
    yield _render_verdict(audit)
    if blocks := list(scores.build_audit_blocks(audit)):
        yield from render_blocks(blocks)
    else:
        yield from _render_sections(merge_sections(audit.results.evidence, verbose=False))
        for timeline in audit.timelines:
            if not timeline.verbose_only:
                yield from render_timeline(timeline)
    yield from _render_notes(scores.list_general_notes(audit, verbose=False))


def _render_failed_audit(audit: Audit) -> Iterator[StyledLine]:
    """Yield the verdict, findings and failure notes of a failed `audit`, without evidence."""
    yield from (_render_verdict(audit), StyledLine())
    yield from _render_findings(audit, False)
    yield StyledLine()
    yield from map(build_line, audit.get_annotation_texts(FailureNote))
    skipped_rules = {skip.rule for skip in audit.results.skips if skip.is_coverage_gap}
    if skipped := [
        rule for rule in Rule if rule in skipped_rules and rule not in audit.failed_rules
    ]:
        yield build_line((f"Not checked: {', '.join(skipped)}.", "dim"))
    yield build_line(("--verbose shows every check, note, statistic and hash.", "dim"))


def _render_verbose_audit(audit: Audit) -> Iterator[StyledLine]:
    """Yield the verdict, findings, scores, evidence, checks and notes of `audit`."""
    yield _render_verdict(audit)
    if audit.findings:
        yield from build_heading("Findings")
        yield from _render_findings(audit, True)
    yield from render_blocks(scores.build_audit_blocks(audit, True))
    yield from _render_sections(audit.sections)
    for timeline in audit.timelines:
        yield from render_timeline(timeline)
    yield from build_heading("Checks")
    counts_by_rule = Counter(group[0].rule for group in group_findings(audit.findings))
    for check in audit.checks:
        mark, style = _STATUS_LABELS[check.status]
        detail = check.reason or check.rule.summary
        if finding_count := counts_by_rule[check.rule]:
            detail = format_count(finding_count, "finding")
        yield build_line("  ", (f"{mark:<6}", style), f"{check.rule:<20}", detail)
    yield from _render_notes(scores.list_general_notes(audit))


def _render_multiple_audits(report: Report, verbose: bool) -> Iterator[StyledLine]:
    """Yield a summary of `report`, its ranking, its failed audits and then its passed ones."""
    yield _render_status(report.ok, verdicts.summarize_report(report))
    yield from render_blocks(scores.build_ranking_blocks(report.audits))
    yield from _render_limitations(
        [audit for audit in report.audits if audit.get_evidence(SubmissionRank)]
    )
    for audit in report.audits:
        if not audit.ok:
            yield from (StyledLine(), _render_verdict(audit))
            yield from _render_findings(audit, verbose)
    # The ranking has a line for each submission that was scored.
    if passed := [
        audit for audit in report.audits if audit.ok and not audit.get_evidence(SubmissionRank)
    ]:
        yield StyledLine()
        if verbose or len(passed) <= _MAX_LISTED_DIRECTORIES:
            yield from map(_render_verdict, passed)
        else:
            yield from _render_grouped_verdicts(passed)
    for audit in report.audits:
        evidence = [item for item in audit.results.evidence if item.spans_directories]
        if evidence and audit.submission is None:
            yield from _render_sections(merge_sections(evidence, verbose))


def _render_grouped_verdicts(audits: Sequence[Audit]) -> Iterator[StyledLine]:
    """Yield one line for each distinct verdict of the passing `audits`.

    If there are too many, those without a limitation are only counted.
    """
    audits_by_verdict: dict[str, list[Audit]] = {}
    for audit in audits:
        audits_by_verdict.setdefault(verdicts.format_protection(audit), []).append(audit)
    groups = sorted(audits_by_verdict.items(), key=lambda item: not item[1][0].limitations)
    omitted_count = 0
    for index, (verdict, (first, *others)) in enumerate(groups):
        if index >= _MAX_LISTED_DIRECTORIES and not first.limitations:
            omitted_count += 1 + len(others)
        else:
            suffix = f" and {len(others):,} more" if others else ""
            yield _render_status(True, f"{first.path}{suffix}: {verdict}")
    omitted = f"{omitted_count:,} more passed. " if omitted_count else ""
    yield build_line((f"{omitted}--verbose lists each directory.", "dim"))


def _render_limitations(audits: Sequence[Audit]) -> Iterator[StyledLine]:
    """Yield each distinct limitation of `audits`, with the names of affected submissions.

    The names are omitted if the limitation applies to every submission.
    """
    names_by_limitation: dict[str, list[str]] = {}
    for audit in audits:
        for limitation in audit.limitations:
            names_by_limitation.setdefault(limitation, []).append(audit.submission or audit.path)
    for limitation, names in names_by_limitation.items():
        scope = "" if len(names) == len(audits) else f" of {format_list(names)}"
        yield build_line("  ", f"Limitation{scope}: {limitation}.")


def _render_findings(audit: Audit, verbose: bool) -> Iterator[StyledLine]:
    """Yield the findings of `audit`, limited per rule so that every failed rule is shown."""
    max_count = _MAX_VERBOSE_FINDINGS if verbose else _MAX_BRIEF_FINDINGS
    counts_by_rule, last_advice = Counter[str](), None
    for group in group_findings(audit.findings):
        finding = group[0]
        counts_by_rule[finding.rule] += 1
        if counts_by_rule[finding.rule] > max_count:
            continue
        location = format_location(audit, finding)
        yield build_line("  ", (finding.rule.value, "bold red"), "  ", location, wraps=False)
        yield from _render_problem(group, verbose)
        if finding.advice != last_advice:
            advice, *verbatim_lines = (last_advice := finding.advice).split("\n")
            yield build_line("    ", (advice, "cyan"))
            yield from (build_line(text, wraps=False) for text in verbatim_lines)
    for rule, count in counts_by_rule.items():
        if count > max_count:
            yield build_line(
                f"  and {count - max_count:,} more of {rule}, which --format json lists"
            )


def _render_problem(group: Sequence[Finding], verbose: bool) -> Iterator[StyledLine]:
    """Yield the problem of the first fold in `group`, and the other folds that have it."""
    first = group[0]
    yield build_line("    ", first.problem)
    if first.examples:
        yield build_line("    For example: ", ", ".join(first.examples))
    if verbose and first.detail:
        yield build_line("    ", first.detail)
    if verbose and len(group) <= _MAX_VERBOSE_FINDINGS:
        yield from (build_line("    ", finding.problem) for finding in group[1:])
    elif len(group) > 1:
        yield build_line("    ", describe_other_folds(group))


def _render_sections(sections: Iterable[ReportSection]) -> Iterator[StyledLine]:
    """Yield the title and the aligned rows of each of `sections`."""
    for title, rows, _ in sections:
        yield from build_heading(title)
        names = [escape_unprintable_text(name) for name, _ in rows]
        name_width = max(map(get_display_width, names)) + 2
        for name, (_, value) in zip(names, rows, strict=True):
            yield build_line(f"  {pad_text_to_width(name, name_width)}", value)


def _render_notes(notes: Sequence[str]) -> Iterator[StyledLine]:
    """Yield a blank line and `notes`, if there are any."""
    if notes:
        yield from (StyledLine(), *map(build_line, notes))


def _count_terminal_lines(lines: Iterable[StyledLine]) -> int:
    """Return the number of lines that `lines` occupy when wrapped to `LINE_WIDTH`."""
    return sum(len(line.wrap_to_width(LINE_WIDTH)) for line in lines)


def _render_verdict(audit: Audit) -> StyledLine:
    """Return the line with the status, path and verdict of `audit`."""
    return _render_status(audit.ok, f"{audit.path}: {verdicts.format_verdict(audit)}")


def _render_status(ok: bool, text: str) -> StyledLine:
    """Return a line of `text` after PASS if `ok`, else after FAIL."""
    return build_line(("PASS", "bold green") if ok else ("FAIL", "bold red"), "  ", (text, "bold"))
