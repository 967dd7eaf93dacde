"""Checks that relate directories to each other: parents, and the reuse of test rows."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace

from foldseal.artifacts.chain import Chain, Generation, GenerationIndex, find_superseded_contracts
from foldseal.artifacts.contract import ContractFlags, ParentLink
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.dataset.schema import METRIC_NAMES
from foldseal.frozen_dataclass import frozen_dataclass, identity_dataclass
from foldseal.results.evidence import NULLABLE, Evidence, ReportSection
from foldseal.results.formatting import format_count, format_list
from foldseal.results.result import Audit, Limitation
from foldseal.results.scores import BaseScore, Score, format_number
from foldseal.rules.hash_mismatch import ParentRecord
from foldseal.rules.runner import ResultCollector
from foldseal.rules.summaries import SplitsSummary
from foldseal.rules.test_reused import ComparedTestSet, ReusedKeys
from foldseal.verifying.periods import SplitPeriods
lazy from foldseal.verifying.test_reuse import TimedSplit, find_retired_scores, find_test_reuse


@frozen_dataclass
class ParentEvidence(Evidence):
    """The contract's `parent` section."""

    parent: dict[str, object]


@frozen_dataclass
class GenerationSummary(Evidence):
    """The test period and the stored score of one generation. None stands for unknown."""

    path: str
    contract_sha256: str
    test_rows: int | None = field(metadata=NULLABLE)
    first_test_time: str | None = field(metadata=NULLABLE)
    last_test_time: str | None = field(metadata=NULLABLE)
    test_scored: bool
    # The primary metric, and its value for each model.
    metric: str | None = field(metadata=NULLABLE)
    scores: dict[str, float | None]

    def __str__(self) -> str:
        period = f"{self.first_test_time} to {self.last_test_time}" if self.test_rows else "unknown"
        if not self.scores:
            return f"{period}, {'scored' if self.test_scored else 'not scored'}"
        (name, value), *others = self.scores.items()
        suffix = f" ({name}, first of {len(self.scores):,})" if others else ""
        return f"{period}, {self.metric} {format_number(value)}{suffix}"


@frozen_dataclass
class ChainSummary(Evidence):
    """The generations of a chain, oldest first."""

    spans_directories = True

    generations: list[GenerationSummary]

    def build_sections(self) -> Iterator[ReportSection]:
        rows = [(generation.path, str(generation)) for generation in self.generations]
        yield ReportSection(f"Tests of the {format_count(len(rows), 'generation')}", rows)


@identity_dataclass
class SearchedDirectory:
    """A directory of one search, with the collector that has the results of its own audit."""

    directory: ArtifactDirectory
    collector: ResultCollector
    periods: SplitPeriods | None


def summarize_parent_link(link: ParentLink) -> Iterator[Evidence | Limitation]:
    """Yield the evidence of `link`, and a limitation if it records changes to the parent's rows."""
    yield ParentEvidence(link.model_dump())
    if changes := _format_changes(link):
        yield Limitation(f"{changes} since the parent")


def _format_changes(*links: ParentLink) -> str:
    """Return the total numbers of rows that `links` record as removed and restated, or ""."""
    row_counts = {
        "removed": sum(sum(link.removed.values()) for link in links),
        "restated": sum(sum(link.restated.values()) for link in links),
    }
    return " and ".join(
        f"{format_count(row_count, 'row')} {change}"
        for change, row_count in row_counts.items()
        if row_count
    )


def check_chains(
    searched: Sequence[SearchedDirectory],
    audit_ancestor: Callable[[ArtifactDirectory], SearchedDirectory],
    flags: ContractFlags,
    is_retired: Callable[[Generation], bool],
) -> list[Audit]:
    """Follow the chain of each of the `searched` directories, and search all for reused tests.

    An ancestor outside the search is audited once. Return the audits of those that fail.
    """
    index = GenerationIndex(entry.directory for entry in searched)
    entries = {
        generation: entry
        for entry in searched
        if (generation := index.read_generation(entry.directory))
    }
    by_real_path = {os.path.realpath(entry.directory.path): entry for entry in searched}
    searched_chains = [index.read_chain(generation) for generation in entries]
    ancestors: list[SearchedDirectory] = []
    for generation in dict.fromkeys(g for chain in searched_chains for g in chain.generations):
        if (path := os.path.realpath(generation.directory.path)) not in by_real_path:
            by_real_path[path] = entries[generation] = audit_ancestor(generation.directory)
            ancestors.append(entries[generation])
    audits = {
        path: Audit(entry.directory.display_path, entry.collector.to_results())
        for path, entry in by_real_path.items()
    }
    check_related_directories(entries, set(entries), index, flags, is_retired)
    parents = {generation.parent.contract_sha256 for generation in entries if generation.parent}
    for chain in searched_chains:
        generation = chain.generations[-1]
        # Listing the chain for each of its members would make the report quadratic.
        if generation.parent and generation.contract_sha256 not in parents:
            paths = [os.path.realpath(member.directory.path) for member in chain.generations]
            failed_paths = [
                audits[path].path for path in paths if not by_real_path[path].collector.ok
            ]
            _summarize_chain(
                entries[generation].collector, chain, [audits[path] for path in paths], failed_paths
            )
            entries[generation].collector.add_results(
                _describe_earlier_changes([by_real_path[path] for path in paths[:-1]])
            )
    return [
        Audit(entry.directory.display_path, entry.collector.to_results())
        for entry in ancestors
        if not entry.collector.ok
    ]


def check_related_directories(
    entries: dict[Generation, SearchedDirectory],
    reported: set[Generation],
    index: GenerationIndex,
    flags: ContractFlags,
    is_retired: Callable[[Generation], bool],
) -> None:
    """Check the parent of each `reported` generation, and its test against all `entries`."""
    chains = {generation: index.read_chain(generation) for generation in entries}
    for generation in reported:
        entry, chain = entries[generation], chains[generation]
        if entry.periods and entry.periods.parent:
            entry.collector.add_results(*summarize_parent_link(entry.periods.parent))
            check_parent_records(
                entry.collector, Chain(chain.generations[-2:], chain.gap), is_retired
            )
            entry.collector.add_results(_describe_scored_ancestor(chain, is_retired))
    superseded = find_superseded_contracts(
        ancestor for chain in chains.values() for ancestor in chain.generations
    )
    splits = [
        TimedSplit(
            generation,
            entry.periods,
            chains[generation].root_sha256,
            generation.contract_sha256 in superseded,
        )
        for generation, entry in entries.items()
        if entry.periods
    ]
    if len(splits) < 2:
        return
    reuses: dict[Generation, list[ReusedKeys]] = {
        split.generation: [] for split in splits if split.generation in reported
    }
    for split, other, keys in find_test_reuse(splits, flags, is_retired):
        if split.generation in reuses:
            reuses[split.generation].append(keys)
        elif other.generation in reuses:
            # The location is in a file of a directory that is not reported.
            location = keys.location | {"file": None, "line": None}
            reuses[other.generation].append(replace(keys, location=location))
    for generation, reused_keys in reuses.items():
        entries[generation].collector.run_rules(ComparedTestSet(reused_keys))
    for generation, retired in find_retired_scores(splits, flags, is_retired):
        if generation in reported:
            entries[generation].collector.add_results(describe_retired_scores(retired))


def describe_retired_scores(retired: Sequence[Generation]) -> Limitation | None:
    """Return a limitation that names the `retired` generations that scored the same test rows."""
    paths = dict.fromkeys(generation.display_path for generation in retired)
    if not paths:
        return None
    return Limitation(f"test rows were also scored in the retired {format_list(paths, 3)}")


def check_parent_records(
    collector: ResultCollector, chain: Chain, is_retired: Callable[[Generation], bool]
) -> None:
    """Check that each parent in `chain` has its registered record, and name a missing parent."""
    collector.run_rules(
        *(
            ParentRecord(parent.display_path, parent.is_scored)
            for parent in chain.changed_records
            if not is_retired(parent)
        )
    )
    if chain.gap:
        collector.add_results(Limitation(f"{chain.gap}, so the chain was not verified"))


def _describe_scored_ancestor(
    chain: Chain, is_retired: Callable[[Generation], bool]
) -> Limitation | None:
    """Return a limitation if an ancestor was scored after its test became part of this one."""
    *ancestors, child = chain.generations
    for parent in reversed(ancestors):
        if child.parent and child.parent.evaluation_sha256:
            break
        if parent.is_scored and not is_retired(parent):
            return Limitation(
                f"its test cannot be scored, because '{parent.display_path}' was scored after "
                "it was extended"
            )
        child = parent
    return None


def _describe_earlier_changes(ancestors: Sequence[SearchedDirectory]) -> Limitation | None:
    """Return a limitation if the contracts of `ancestors` record removed or restated rows."""
    links = {
        entry.directory.display_path: link
        for entry in ancestors
        if entry.periods and (link := entry.periods.parent) and (link.removed or link.restated)
    }
    if not links:
        return None
    return Limitation(f"{_format_changes(*links.values())} in {format_list(links, 3)}")


def _summarize_chain(
    collector: ResultCollector, chain: Chain, audits: list[Audit], failed_paths: list[str]
) -> None:
    """List the generations of `chain`, and add the limitations of its ancestors' `audits`."""
    *ancestor_audits, own_audit = audits
    collector.add_results(
        ChainSummary(list(map(_summarize_generation, chain.generations, audits, strict=True)))
    )
    if failed_paths:
        collector.add_results(
            Limitation(f"the chain has findings in {format_list(failed_paths, 3)}")
        )
    collector.add_results(
        *(
            Limitation(f"in an earlier generation, {text}")
            for audit in ancestor_audits
            for text in audit.limitations
            if text not in own_audit.limitations
        )
    )


def _summarize_generation(generation: Generation, audit: Audit) -> GenerationSummary:
    summaries = audit.get_evidence(SplitsSummary)
    test = summaries[0].splits.get("test") if summaries else None
    metric, scores = None, {}
    for score in audit.get_evidence(BaseScore):
        if isinstance(score, Score):
            metric = score.metric
            scores = {model.name: model.metrics.get(metric) for model in score.models}
        else:
            # A record of schema 1 has one unnamed model, and no primary metric.
            metric = next((name for name in METRIC_NAMES if name in score.metrics), None)
            scores = {"model": score.metrics[metric]} if metric else {}
    return GenerationSummary(
        generation.display_path,
        generation.contract_sha256,
        test.n if test else None,
        test.first_origin if test else None,
        test.last_origin if test else None,
        generation.is_scored,
        metric,
        scores,
    )
