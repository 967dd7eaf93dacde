"""Lookup of retired contracts for directories on disk."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from foldseal.artifacts import layout
from foldseal.artifacts.chain import Generation
from foldseal.files import open_regular_file
from foldseal.git.comparison import parse_retirement_list
from foldseal.git.paths import RepositoryLocator
from foldseal.results.result import FindingError


class RetirementLists:
    """The retirement list of each repository. Outside one, those in `search_roots` apply."""

    def __init__(self, search_roots: Sequence[Path]) -> None:
        self._search_roots, self._locator = search_roots, RepositoryLocator()
        self._read_cached = cache(_read_retired_hashes)

    def is_retired(self, generation: Generation) -> bool:
        locations = self._locator.locate_path(generation.directory.path)
        roots = [location.repository.root for location in locations] or self._search_roots
        return any(generation.contract_sha256 in self._read_cached(root) for root in roots)


def _read_retired_hashes(root: Path) -> set[str]:
    with suppress(FindingError), open_regular_file(root / layout.RETIRED, layout.RETIRED) as stream:
        return set(parse_retirement_list(stream.read()))
    return set()
