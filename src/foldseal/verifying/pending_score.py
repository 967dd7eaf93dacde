"""Checks that refuse a test score or an extension whose test times a chain has already scored.

A generation's test period follows from its parent, so they read tables only for directories whose
order the contracts do not determine, such as those beyond a missing generation.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from foldseal.artifacts.chain import (
    Chain,
    Generation,
    GenerationIndex,
    TestOrigin,
    find_superseded_contracts,
)
from foldseal.artifacts.directory import ArtifactDirectory
from foldseal.git.paths import RepositoryLocator
from foldseal.results.formatting import format_list
from foldseal.results.result import Note
from foldseal.rules.runner import ResultCollector
from foldseal.rules.test_reused import PendingLabelRelease, PendingTestScore
from foldseal.verifying.chain import check_parent_records, describe_retired_scores
from foldseal.verifying.retirement import RetirementLists
lazy from foldseal.git.repository import GitError
lazy from foldseal.git.worktree import WorkTreeView
lazy from foldseal.verifying.test_reuse import find_used_tests


def check_pending_score(collector: ResultCollector, path: Path) -> None:
    """Check that no other generation of the chain at `path` has scored times of its test."""
    index = GenerationIndex()
    if not (generation := index.read_generation(ArtifactDirectory(path))):
        return
    relatives = _ChainRelatives(index, generation)
    origin = relatives.chain.test_origin
    others = [
        other
        for other in relatives.list_by_origin({origin})
        if other.contract_sha256 != generation.contract_sha256
    ]
    scored = [other for other in others if other.is_scored]
    if generation.parent or others or relatives.list_children():
        scored += relatives.list_scored_copies()
    if not generation.is_scored:
        scored += relatives.find_unordered_users()
        descendants = relatives.filter_descendants(others)
        if not scored and (paths := [other.display_path for other in descendants]):
            note = f"Once this test is scored, that of {format_list(paths)} cannot be."
            collector.add_results(Note(note))
    collector.add_results(describe_retired_scores(relatives.list_retired_scores()))
    _check_unused_test(collector, relatives, scored, is_extension=False)


def check_pending_extension(
    collector: ResultCollector, parent: Generation, output_directory: Path | None
) -> None:
    """Check the chain of `parent`, and that a new child would neither reuse nor expose a test."""
    index = GenerationIndex()
    relatives = _ChainRelatives(index, parent)
    chain = relatives.chain
    origin = TestOrigin(parent.contract_sha256, True) if parent.is_scored else chain.test_origin
    # Repeating a call is not a second child, even if the first one has been scored since.
    child = index.read_generation(ArtifactDirectory(output_directory)) if output_directory else None
    scored = [
        relative
        for relative in relatives.list_by_origin({origin})
        if relative.is_scored and relative.contract_sha256 != (child and child.contract_sha256)
    ]
    scored += relatives.list_scored_copies()
    _check_unused_test(collector, relatives, scored, is_extension=True)
    if collector.ok and (exposed := relatives.list_exposed_tests(origin)):
        contracts = {relative.display_path: relative.contract_sha256 for relative in exposed}
        collector.run_rules(PendingLabelRelease(contracts))


def find_scored_descendants(generation: Generation) -> list[Generation]:
    """Return the nearby scored generations that extend `generation`, directly or not."""
    index = GenerationIndex()
    nearby = _add_nearby_generations(index, generation)
    descendants = {
        relative.contract_sha256: relative
        for relative in nearby
        if relative.is_scored and _is_descendant(index.read_chain(relative), generation)
    }
    return list(descendants.values())


class _ChainRelatives:
    """The generations near the chain of `generation`. Retired ones are omitted by default."""

    def __init__(self, index: GenerationIndex, generation: Generation) -> None:
        container = generation.directory.open_relative(os.pardir)
        self.is_retired = RetirementLists([container.path]).is_retired
        nearby = _add_nearby_generations(index, generation)
        self._chains = {relative: index.read_chain(relative) for relative in nearby}
        self.generation, self.chain = generation, self._chains[generation]
        self._origins = self._list_origins(generation)

    def list_by_origin(self, origins: Collection[TestOrigin]) -> list[Generation]:
        """Return the generations whose test period starts at one of `origins`."""
        return self._filter_active(
            relative for relative, chain in self._chains.items() if chain.test_origin in origins
        )

    def list_retired_scores(self) -> list[Generation]:
        """Return the retired generations that have scored times of the test of `generation`."""
        return [
            relative
            for relative, chain in self._chains.items()
            if chain.test_origin == self.chain.test_origin
            and relative.evaluation_sha256 not in (None, self.generation.evaluation_sha256)
            and self.is_retired(relative)
        ]

    def list_children(self) -> list[Generation]:
        return self._filter_active(
            relative
            for relative in self._chains
            if relative.parent
            and relative.parent.contract_sha256 == self.generation.contract_sha256
        )

    def list_scored_copies(self) -> list[Generation]:
        """Return the copies of `generation` that have a record which it does not have."""
        return self._filter_active(
            relative
            for relative in self._chains
            if relative.contract_sha256 == self.generation.contract_sha256
            and relative.evaluation_sha256 not in (None, self.generation.evaluation_sha256)
        )

    def filter_descendants(self, relatives: Iterable[Generation]) -> list[Generation]:
        return [item for item in relatives if _is_descendant(self._chains[item], self.generation)]

    def list_exposed_tests(self, new_origin: TestOrigin) -> list[Generation]:
        """Return the unscored generations whose test starts before a child's `new_origin`.

        As in `verify`, one is exempt if a child has taken over its test, or if a copy is scored.
        """
        exempt_hashes = find_superseded_contracts(self._chains) | {
            relative.contract_sha256 for relative in self._chains if relative.is_scored
        }
        unscored = self._filter_active(
            relative for relative in self._chains if relative.contract_sha256 not in exempt_hashes
        )
        origins = self._origins - {new_origin}
        exposed = [item for item in unscored if self._chains[item].test_origin in origins]
        if unordered := [item for item in unscored if not self._is_ordered(item)]:
            exposed += [item for item, _ in find_used_tests(unordered, [self.generation])]
        return exposed

    def find_unordered_users(self) -> list[Generation]:
        """Return the generations in another branch, or beyond a gap, that used this test's keys."""
        candidates = self._filter_active(
            relative
            for relative, chain in self._chains.items()
            if not self._is_ordered(relative)
            and (
                chain.root_sha256 == self.chain.root_sha256
                or chain.gap
                or (self.chain.gap and relative.is_scored)
            )
        )
        if not candidates:
            return []
        return [user for _, user in find_used_tests([self.generation], candidates)]

    def _is_ordered(self, relative: Generation) -> bool:
        """Return whether the contracts order the tests of `relative` and `generation` in time."""
        origin = self._chains[relative].test_origin
        return origin in self._origins or (self.chain.test_origin in self._list_origins(relative))

    def _list_origins(self, relative: Generation) -> set[TestOrigin]:
        """Return the test origins of `relative` and its ancestors."""
        chain = self._chains[relative]
        return {
            Chain(chain.generations[: index + 1], chain.gap).test_origin
            for index in range(len(chain.generations))
        }

    def _filter_active(self, relatives: Iterable[Generation]) -> list[Generation]:
        """Return the `relatives` that are not retired, once for each directory."""
        by_real_path: dict[str, Generation] = {}
        for relative in relatives:
            by_real_path.setdefault(os.path.realpath(relative.directory.path), relative)
        return [relative for relative in by_real_path.values() if not self.is_retired(relative)]


def _is_descendant(chain: Chain, ancestor: Generation) -> bool:
    """Return whether the last generation of `chain` extends `ancestor`, directly or not."""
    return any(item.contract_sha256 == ancestor.contract_sha256 for item in chain.generations[:-1])


def _check_unused_test(
    collector: ResultCollector,
    relatives: _ChainRelatives,
    scored: list[Generation],
    is_extension: bool,
) -> None:
    """Check the records of `relatives.chain`, and report the `scored` generations."""
    generation = relatives.generation
    check_parent_records(collector, relatives.chain, relatives.is_retired)
    child_paths = [
        child.display_path
        for child in ([] if generation.is_scored else relatives.list_children())
        if child.parent and child.parent.evaluation_sha256
    ]
    if generation.parent or scored or child_paths:
        scored_paths = [relative.display_path for relative in scored]
        collector.run_rules(PendingTestScore(scored_paths, child_paths, is_extension))


def _add_nearby_generations(index: GenerationIndex, generation: Generation) -> list[Generation]:
    """Add the generations near the chain of `generation` to `index`, and return all of them."""
    index.add_generations(_iter_nearby_generations(index, index.read_chain(generation)))
    # A moved parent may have been found only now, and with it further ancestors.
    return index.add_generations(index.read_chain(generation).generations)


def _iter_nearby_generations(index: GenerationIndex, chain: Chain) -> Iterator[Generation]:
    """Yield the generations next to those of `chain`, and in the repository of the last one."""
    containers = {
        Path(os.path.realpath(member.directory.path)).parent: member for member in chain.generations
    }
    yield from chain.generations
    for member in containers.values():
        yield from index.list_siblings(member)
    directory = chain.generations[-1].directory
    for repository, _ in RepositoryLocator().locate_path(directory.path)[:1]:
        # The comparison with HEAD has already named a failure of git in the verdict.
        with suppress(GitError):
            for name in WorkTreeView(repository).list_directories():
                other = directory.open_relative(os.fspath(repository.root / name))
                if generation := index.read_generation(other):
                    yield generation
