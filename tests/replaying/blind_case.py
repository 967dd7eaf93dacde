"""The `Case` record of the blind corpus, and the input configurations of its pipelines."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import polars as pl

from replaying import blind_tables as tables

LOOK_AHEAD = "look-ahead"
LABEL_TIME_WRONG = "label-time-wrong"
FITTED_ON_HELD_OUT = "fitted-on-held-out"


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable
    create_table: Callable
    get_options: Callable  # Returns the keyword arguments of `replay`.
    rule: str | None  # None if the pipeline is clean.
    column: str | None  # None if the leak is in the rows or in the choice of columns.
    is_rare: bool
    secondary_rule: str | None  # A second rule that the same leak breaks.


@dataclass(frozen=True)
class InputConfiguration:
    """An input table and its `replay` keywords. The `mark_*` decorators create a `Case`."""

    table_factory: Callable
    keywords: dict
    sources: dict = field(default_factory=dict)
    polars: bool = False

    def to_polars(self):
        return replace(self, polars=True)

    def create_table(self):
        return self._create_frame(self.table_factory)

    def get_options(self):
        sources = {
            name: (self._create_frame(factory), time_column)
            for name, (factory, time_column) in self.sources.items()
        }
        return self.keywords | {"sources": sources, "source_delays": dict.fromkeys(sources, 0)}

    def mark_clean(self, function):
        return self.mark_leaking(None, rule=None)(function)

    def mark_leaking(self, column, rule=LOOK_AHEAD, is_rare=False, secondary_rule=None):
        def create_case(function):
            name = function.__name__
            return Case(
                name,
                function,
                self.create_table,
                self.get_options,
                rule,
                column,
                is_rare,
                secondary_rule,
            )

        return create_case

    def _create_frame(self, factory):
        return pl.from_pandas(factory()) if self.polars else factory()


KEYS = {"id": "ticker", "time": "date"}
LABEL = {"label": "target", "label_time": "target_time"}

PANEL = InputConfiguration(tables.create_panel, KEYS)
SERIES = InputConfiguration(tables.create_series, {"time": "date"})
INTRADAY = InputConfiguration(tables.create_intraday, {"time": "time"})
LABELLED = InputConfiguration(tables.create_labelled_panel, KEYS | LABEL)
# In this configuration, the pipeline computes the label and the label time.
LABELLING = InputConfiguration(tables.create_panel, KEYS | LABEL)
CUSTOMERS = InputConfiguration(
    tables.create_customers, {"id": "customer", "split": "split", "label": "churned"}
)
SPLIT_PANEL = InputConfiguration(tables.create_split_panel, KEYS | LABEL | {"split": "split"})
REPORTS = InputConfiguration(
    tables.create_panel, KEYS, {"reports": (tables.create_reports, "announced")}
)
SHARE_SPLITS = InputConfiguration(
    tables.create_panel, KEYS, {"splits": (tables.create_share_splits, "announced")}
)
NEWS = InputConfiguration(
    tables.create_intraday, {"time": "time"}, {"news": (tables.create_news, "published")}
)
