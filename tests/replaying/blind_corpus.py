"""Leaking and clean pipelines, written without knowledge of the algorithm of `replay`.

The cases are model-labelled: a language model wrote each pipeline, reasoned out its label and
checked the label by brute force. Many of the mistakes are of kinds that users have reported
against freqtrade, pandas-ta, backtesting.py, tsfresh, sktime and category_encoders.

A leak is rare if it touches only a few cells and is tied to no empty value or gap in a series.
"""

from replaying import blind_labels, blind_panels, blind_series, blind_sources, blind_splits
from replaying.blind_case import Case

CASES = [
    case
    for module in (blind_panels, blind_series, blind_labels, blind_splits, blind_sources)
    for case in vars(module).values()
    if isinstance(case, Case)
]
