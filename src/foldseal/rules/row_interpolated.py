"""Rule `row-interpolated`: no held-out row may be interpolated from a fit row."""

from collections.abc import Iterator

import numpy as np

from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count
from foldseal.results.result import Finding
from foldseal.rules.feature_subjects import FlaggedRows, SplitFeatures, iter_sides_with_predecessors
from foldseal.rules.runner import NotApplicableResult, RuleCheck
from foldseal.rules.subjects import format_fold_prefix
lazy from foldseal.features.interpolation import InterpolationDetector


def check_interpolated_rows(
    subject: SplitFeatures,
) -> Iterator[Finding | FlaggedRows | NotApplicableResult]:
    """Report held-out rows that lie between two rows of their class, one from an earlier side."""
    dataset, labels = subject.dataset, subject.labels
    detector = (
        None if labels is None else InterpolationDetector.from_features(subject.features, labels)
    )
    if detector is None:
        yield NotApplicableResult("it requires class labels and two continuous features")
        return
    if not detector.candidate_classes:
        return
    for fold, sides in subject.splits:
        for earlier_sides, name, side in iter_sides_with_predecessors(sides):
            fit_masks = [item.to_mask(dataset.row_count) for item in earlier_sides.values()]
            rows, fit_rows = detector.find_interpolated_rows(
                np.logical_or.reduce(fit_masks), side.to_mask(dataset.row_count)
            )
            if not len(rows):
                continue
            problem = (
                f"{format_fold_prefix(fold)} {format_count(len(rows), f'{name} row')} on the line "
                "segment between two rows of the same class, at least one of them in "
                f"{' or '.join(earlier_sides)}, as after SMOTE: {dataset.format_key(rows[0])} is "
                f"on a segment that ends at {dataset.format_key(fit_rows[0], rows[0])}."
            )
            location = dataset.get_finding_location(rows)
            yield Finding(Rule.ROW_INTERPOLATED, problem, fold=fold, **location)
            yield FlaggedRows(Rule.ROW_INTERPOLATED, dataset, name, fold, rows, fit_rows)


CHECKS = [RuleCheck(SplitFeatures, check_interpolated_rows)]
