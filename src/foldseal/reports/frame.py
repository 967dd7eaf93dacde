"""The scores or findings of a report as a pandas frame."""

from collections.abc import Iterator, Sequence

import pandas as pd

from foldseal.errors import UsageError
from foldseal.results.result import Audit
from foldseal.results.scores import BaseScore, Score, SubmissionRank

_FINDING_COLUMNS = [
    "path",
    "rule",
    "message",
    "file",
    "line",
    "count",
    "examples",
    "fold",
    "column",
]
_STATISTIC_COLUMNS = ["interval_low", "interval_high", "difference", "p_value"]


def build_frame(audits: Sequence[Audit], content: str | None) -> pd.DataFrame:
    """Return the "scores" or "findings" of `audits`, as `Report.to_frame` describes."""
    if content is None:
        has_scores = any(audit.ok and audit.get_evidence(BaseScore) for audit in audits)
        content = "scores" if has_scores else "findings"
    if content == "scores":
        return _build_score_frame(audits)
    if content != "findings":
        raise UsageError(f"content must be 'scores' or 'findings', not {content!r}.")
    rows = [
        {"path": audit.path, **finding.to_dict()} for audit in audits for finding in audit.findings
    ]
    cell_columns = ["cell"] if any("cell" in row for row in rows) else []
    frame = pd.DataFrame(rows, columns=[*_FINDING_COLUMNS, *cell_columns])
    return frame.astype(dict.fromkeys(["line", *cell_columns], "Int64"))


def _build_score_frame(audits: Sequence[Audit]) -> pd.DataFrame:
    scores = [(audit, score) for audit in audits for score in audit.get_evidence(BaseScore)]
    metric_names = dict.fromkeys(name for _, score in scores for name in score.metrics)
    float_columns = [*metric_names, *_STATISTIC_COLUMNS]
    rows = [
        row | {"path": audit.path, "ok": audit.ok}
        for audit, score in scores
        for row in _iter_model_rows(score)
    ]
    frame = pd.DataFrame(rows, columns=["model", *float_columns, "path", "ok"])
    frame = frame.astype(dict.fromkeys(float_columns, float))
    rank_by_path = {
        audit.path: ranking.rank
        for audit in audits
        for ranking in audit.get_evidence(SubmissionRank)
    }
    if not rank_by_path:
        return frame
    ranks = frame["path"].map(rank_by_path).astype("Int64")
    return frame.assign(rank=ranks).sort_values("rank", kind="stable", ignore_index=True)


def _iter_model_rows(score: BaseScore) -> Iterator[dict[str, object]]:
    """Yield the name, metrics and statistics of each model in `score`, the best first."""
    if not isinstance(score, Score):
        yield {**score.metrics}
        return
    for model in score.ranked_models:
        difference = model.difference
        statistics = (
            *(model.interval or (None, None)),
            *((difference.value, difference.p_value) if difference else (None, None)),
        )
        yield {
            "model": model.name,
            **model.metrics,
            **dict(zip(_STATISTIC_COLUMNS, statistics, strict=True)),
        }
