"""Chains of frozen directories, in which each contract names the one that it extends.

A parent is identified by the hash of its contract. The stored path only says where to look first.
The pre-commit hook imports this module, so it must not import NumPy or pydantic.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from foldseal.artifacts import layout
from foldseal.artifacts.directory import ArtifactDirectory, is_searched_directory
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.result import FindingError


class ParentReference(NamedTuple):
    """The fields of a contract's `parent` that identify the parent."""

    # Relative to the child's directory, when the child was frozen.
    path: str
    contract_sha256: str
    # The hash of the parent's evaluation record, or None if the parent was extended unscored.
    evaluation_sha256: str | None


def parse_parent_reference(contract: bytes) -> ParentReference | None:
    """Return the parent that `contract` names, or None. The audit reports a malformed one."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        document = json.loads(contract)
        # A course's contract may have a key `parent` of its own.
        if document["schema_version"].startswith("foldseal"):
            parent = document["parent"]
            evaluation_sha256 = parent.get("evaluation_sha256")
            return ParentReference(
                parent["path"].replace("\0", ""),
                parent["contract_sha256"].lower(),
                evaluation_sha256 and evaluation_sha256.lower(),
            )
    return None


def find_released_contracts(contracts: Iterable[bytes]) -> set[str]:
    """Return the hashes of the contracts whose test labels a child among `contracts` may hold.

    These are the parents that were extended after their score, and their ancestors.
    """
    parents = {
        hashlib.sha256(contract).hexdigest(): parse_parent_reference(contract)
        for contract in contracts
    }
    released: set[str] = set()
    for parent in parents.values():
        ancestor = parent if parent and parent.evaluation_sha256 else None
        while ancestor and ancestor.contract_sha256 not in released:
            released.add(ancestor.contract_sha256)
            ancestor = parents.get(ancestor.contract_sha256)
    return released


@frozen_dataclass
class Generation:
    """A frozen directory, with the hashes that link it to a chain."""

    directory: ArtifactDirectory
    contract_sha256: str
    # The hash of the evaluation record, or None if the test is not scored.
    evaluation_sha256: str | None
    parent: ParentReference | None

    @classmethod
    def from_directory(cls, directory: ArtifactDirectory) -> Self:
        """Read the contract and the record. Raise `FindingError` if either is unreadable."""
        contract = directory.read_artifact(layout.CONTRACT)
        return cls(
            directory,
            hashlib.sha256(contract).hexdigest(),
            directory.compute_sha256(layout.EVALUATION),
            parse_parent_reference(contract),
        )

    @property
    def is_scored(self) -> bool:
        return self.evaluation_sha256 is not None

    @property
    def display_path(self) -> str:
        return self.directory.display_path


def find_superseded_contracts(generations: Iterable[Generation]) -> set[str]:
    """Return the hashes of the contracts that one of `generations` has extended unscored."""
    return {
        generation.parent.contract_sha256
        for generation in generations
        if generation.parent and not generation.parent.evaluation_sha256
    }


class TestOrigin(NamedTuple):
    """The start of a test period. Generations with the same origin have test times in common."""

    contract_sha256: str
    # Whether the period starts after that contract's test, or else at its first test time.
    is_after_test: bool


@frozen_dataclass
class Chain:
    """A directory and its ancestors."""

    # Oldest first. The last one is the directory itself.
    generations: list[Generation]
    # If the parent of the first generation was not found, a phrase that names it.
    gap: str | None

    @property
    def changed_records(self) -> list[Generation]:
        """The generations that lack the evaluation record that their child registered."""
        return [
            parent
            for parent, child in zip(self.generations, self.generations[1:], strict=False)
            if child.parent
            and child.parent.evaluation_sha256 not in (None, parent.evaluation_sha256)
        ]

    @property
    def test_origin(self) -> TestOrigin:
        """The origin of the last generation's test period."""
        for generation in reversed(self.generations):
            if generation.parent and generation.parent.evaluation_sha256:
                return TestOrigin(generation.parent.contract_sha256, True)
        return TestOrigin(self.root_sha256, False)

    @property
    def root_sha256(self) -> str:
        """The hash of the earliest contract that is known, even if it is missing."""
        first = self.generations[0]
        return (first.parent or first).contract_sha256


class GenerationIndex:
    """A cached lookup of parents by contract hash.

    A parent is searched at its stored path, then among `directories`, then next to its child, so
    that a chain survives cloning, moving and renaming. If `search_disk` is false, only
    `directories` are searched.
    """

    def __init__(
        self, directories: Iterable[ArtifactDirectory] = (), search_disk: bool = True
    ) -> None:
        self._search_disk = search_disk
        self._generations: dict[tuple[str, Path | None], Generation | None] = {}
        self._find_parent_cached = cache(self._find_parent)
        self._known_generations: dict[Generation, None] = {}
        self.add_generations(filter(None, map(self.read_generation, directories)))

    def add_generations(self, generations: Iterable[Generation]) -> list[Generation]:
        """Make `generations` candidates for a parent, and return all candidates."""
        self._known_generations |= dict.fromkeys(generations)
        self._find_parent_cached.cache_clear()
        return list(self._known_generations)

    def read_generation(self, directory: ArtifactDirectory) -> Generation | None:
        """Return the generation in `directory`, or None if its contract or record is unreadable."""
        key = os.path.abspath(directory.path), directory.submission
        if key not in self._generations:
            self._generations[key] = None
            with suppress(FindingError, OSError):
                self._generations[key] = Generation.from_directory(directory)
        return self._generations[key]

    def read_chain(self, generation: Generation) -> Chain:
        """Return `generation` and the ancestors that can be found."""
        generations = [generation]
        # A contract contains its parent's hash, so there can be no cycle.
        while reference := generations[-1].parent:
            if not (parent := self._find_parent_cached(generations[-1], reference)):
                stored = generations[-1].directory.open_relative(reference.path)
                cause = "has another contract" if self._read_stored(stored) else "is missing"
                relation = "parent" if len(generations) == 1 else "earlier parent"
                return Chain(generations[::-1], f"its {relation} '{stored.display_path}' {cause}")
            generations.append(parent)
        return Chain(generations[::-1], None)

    def list_siblings(self, generation: Generation) -> list[Generation]:
        """Return the generations in the directory that contains `generation`."""
        container = generation.directory.open_relative(os.pardir)
        try:
            names = sorted(filter(is_searched_directory, os.listdir(container.path)))
        except OSError:
            return []
        siblings = (container.open_relative(name) for name in names)
        return list(filter(None, map(self.read_generation, siblings)))

    def _read_stored(self, directory: ArtifactDirectory) -> Generation | None:
        if self._search_disk:
            return self.read_generation(directory)
        return self._generations.get((os.path.abspath(directory.path), directory.submission))

    def _find_parent(self, child: Generation, reference: ParentReference) -> Generation | None:
        """Return the parent of `child`, preferring a copy that has the registered record."""
        first_match = None
        for candidate in self._iter_candidates(child, reference):
            if candidate and candidate.contract_sha256 == reference.contract_sha256:
                if reference.evaluation_sha256 in (None, candidate.evaluation_sha256):
                    return candidate
                first_match = first_match or candidate
        return first_match

    def _iter_candidates(
        self, child: Generation, reference: ParentReference
    ) -> Iterator[Generation | None]:
        yield self._read_stored(child.directory.open_relative(reference.path))
        for generation in self._known_generations:
            if generation.directory.submission == child.directory.submission:
                yield generation
        if self._search_disk:
            yield from self.list_siblings(child)


def read_chain(directory: ArtifactDirectory) -> Chain:
    """Return the generations of `directory`, oldest first, with each parent's hash checked.

    Raise `FindingError` if the contract or the record of `directory` itself is unreadable.
    """
    return GenerationIndex().read_chain(Generation.from_directory(directory))
