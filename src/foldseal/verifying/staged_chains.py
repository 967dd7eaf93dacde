"""The chain checks of the pre-commit hook, on the directories in git's index."""

from collections.abc import Mapping
from pathlib import Path

from foldseal.artifacts.chain import Chain, Generation, GenerationIndex
from foldseal.git.comparison import parse_retirement_list
from foldseal.git.index import IndexView
from foldseal.results.result import RuleResults
from foldseal.rules.runner import ResultCollector
from foldseal.verifying.chain import SearchedDirectory, check_related_directories
from foldseal.verifying.label_search import load_tables
from foldseal.verifying.options import VerifyOptions
from foldseal.verifying.periods import SplitPeriods


def check_staged_chains(
    index_view: IndexView,
    changed_periods: Mapping[str, SplitPeriods | None],
    options: VerifyOptions,
    temp_directory: Path,
) -> dict[str, RuleResults]:
    """Check the timed directories in `changed_periods` against the others in `index_view`.

    Return the results by repository-relative directory.
    """
    directories = {
        name: index_view.open_directory(name, temp_directory)
        for name in index_view.list_directories()
    }
    index = GenerationIndex(directories.values(), search_disk=False)
    generations = {
        name: generation
        for name, directory in directories.items()
        if (generation := index.read_generation(directory))
    }
    changed = {
        name: generation for name, generation in generations.items() if changed_periods.get(name)
    }
    # Reading every ancestor would make each month's commit slower than the last.
    unread = (
        set.intersection(
            *(
                _find_earlier_generations(index.read_chain(member)) | {member}
                for member in changed.values()
            )
        )
        if changed
        else set()
    )
    entries = {}
    for name, generation in generations.items():
        if name in changed_periods:
            periods = changed_periods[name]
        elif generation in unread:
            continue
        else:
            periods = SplitPeriods.from_tables(load_tables(generation.directory, options))
        entries[generation] = SearchedDirectory(generation.directory, ResultCollector(), periods)
    retired = parse_retirement_list(index_view.read_retirement_list())
    check_related_directories(
        entries,
        set(changed.values()),
        index,
        options.flags,
        lambda generation: generation.contract_sha256 in retired,
    )
    return {
        name: entries[generation].collector.to_results() for name, generation in changed.items()
    }


def _find_earlier_generations(chain: Chain) -> set[Generation]:
    """Return the generations of `chain` whose test ended before that of its last one began."""
    hashes = [generation.contract_sha256 for generation in chain.generations]
    origin = chain.test_origin
    if not origin.is_after_test or origin.contract_sha256 not in hashes:
        return set()
    return set(chain.generations[: hashes.index(origin.contract_sha256) + 1])
