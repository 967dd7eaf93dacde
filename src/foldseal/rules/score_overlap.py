"""Rule `score-overlap`: a splitter that scores each row once must not score a key twice."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from foldseal.columnar.arrays import Mask, find_duplicate_rows
from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count
from foldseal.results.result import Finding
from foldseal.rules.runner import RuleCheck
from foldseal.rules.subjects import SidePair


@frozen_dataclass
class ScoredSide:
    """The score side of one split, with its previously scored rows marked."""

    sides: SidePair
    # True for each scored row whose key was already scored.
    is_repeated: Mask


@dataclass
class ScoredKeyTracker:
    """The keys scored so far in the current round of splits."""

    _scored_by_round: dict[int, Mask] = field(default_factory=dict)

    def add_score_side(self, sides: SidePair, round_number: int) -> ScoredSide:
        """Record the scored keys of `sides`, and mark those already scored in `round_number`."""
        codes, key_count = sides.constraints.key_codes or (
            None,
            sides.constraints.dataset.row_count,
        )
        if round_number not in self._scored_by_round:
            self._scored_by_round = {round_number: np.zeros(key_count, bool)}
        is_scored = self._scored_by_round[round_number]
        keys = sides.score.to_indices() if codes is None else sides.score.take(codes)
        is_repeated = is_scored[keys]
        is_scored[keys] = True
        is_repeated[find_duplicate_rows(keys)] = True
        return ScoredSide(sides, is_repeated)


def check_score_overlap(scored: ScoredSide) -> Iterator[Finding]:
    """Report the keys in `scored` that are scored more than once."""
    if repeat_count := np.count_nonzero(scored.is_repeated):
        sides = scored.sides
        problem = f"{format_count(repeat_count, 'key')} scored again in {sides.score_name}."
        yield sides.build_finding(Rule.SCORE_OVERLAP, sides.score, scored.is_repeated, problem)


CHECKS = [
    RuleCheck(
        ScoredSide,
        check_score_overlap,
        get_skip_reason=lambda scored: scored.sides.constraints.no_keys_reason,
    )
]
