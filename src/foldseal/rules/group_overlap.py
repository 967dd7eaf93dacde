"""Rule `group-overlap`: no group may occur on both sides of a split that separates groups."""

from collections.abc import Iterator

from foldseal.columnar.arrays import unique
from foldseal.dataset.dataset import require_not_none
from foldseal.dataset.selection import ComplementSelection, find_shared_codes
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, quote_value
from foldseal.results.result import MAX_EXAMPLES
from foldseal.rules.runner import CheckResult, RuleCheck
from foldseal.rules.subjects import SidePair


def check_shared_groups(sides: SidePair) -> Iterator[CheckResult]:
    """Report the groups that occur on both `sides`, treating equivalent ids as one group."""
    yield from sides.check_id_collisions(
        Rule.GROUP_OVERLAP, "group", sides.constraints.group_collisions
    )
    if _has_unsplit_score_clusters(sides):
        return
    for group in sides.constraints.dataset.groups:
        if (
            is_shared := find_shared_codes(
                sides.fit, sides.score, group.codes, len(group.categories)
            )
        ).any():
            codes = unique(sides.fit.take(group.codes)[is_shared])
            names = ", ".join(
                quote_value(group.categories[int(code)].as_py()) for code in codes[:MAX_EXAMPLES]
            )
            problem = (
                f"{format_count(len(codes), 'group')} in both {sides.fit_name} and "
                f"{sides.score_name}, such as {names}."
            )
            yield sides.build_finding(Rule.GROUP_OVERLAP, sides.fit, is_shared, problem)
            yield sides.flag_shared_codes(Rule.GROUP_OVERLAP, group.codes)


def _has_unsplit_score_clusters(sides: SidePair) -> bool:
    """Return whether `sides` partition the rows without splitting any cluster.

    The fit side must be the complement of the score side. Only the score side is read, so
    leave-one-out validation takes linear time.
    """
    if not (isinstance(sides.fit, ComplementSelection) and sides.is_complementary):
        return False
    dataset = sides.constraints.dataset
    scored_clusters = unique(sides.score.take(require_not_none(dataset.group_clusters).codes))
    return bool(
        dataset.group_sizes[scored_clusters].sum() == dataset.row_count - sides.fit.row_count
    )


CHECKS = [
    RuleCheck(SidePair, check_shared_groups, lambda sides: sides.constraints.separates_groups)
]
