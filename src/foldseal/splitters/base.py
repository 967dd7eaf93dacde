"""The splitter interface, its base classes, and the policy that configures a splitter."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Annotated, ClassVar, Literal, Protocol

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)

from foldseal import limits
from foldseal.dataset.dataset import Dataset, Split
from foldseal.dataset.schema import Guarantee
from foldseal.dataset.selection import RowSelection
from foldseal.frozen_dataclass import frozen_dataclass

# Parameter values to try when suggesting a fix for an infeasible policy.
_CANDIDATE_VALUES = (*range(13), 15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 250, 500, 1000)

ResamplingMethod = Literal["bootstrap", "jackknife", "permutation", "exact permutation"]
FoldCount = Annotated[int, Field(ge=2, le=limits.MAX_SPLITS)]
RepeatCount = Annotated[int, Field(ge=1, le=limits.MAX_SPLITS)]
PositiveCount = Annotated[int, Field(ge=1, le=limits.MAX_ROWS)]
NonNegativeCount = Annotated[int, Field(ge=0, le=limits.MAX_ROWS)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
TIME_SERIES_REMEDIATION = "Use expanding-date-blocks, rolling-date-windows or purged-k-fold."


@frozen_dataclass
class SplitterMismatch:
    """The reason why a splitter is incompatible with a dataset, and the suggested fix."""

    problem: str
    remediation: str


@frozen_dataclass
class ResamplingEstimator:
    """The method by which a plan's splits are used as replicates of a statistic."""

    method: ResamplingMethod
    # The factor sqrt(m / n), which corrects the larger spread of samples of m out of n units.
    scale: float = 1.0
    # Returns the rows of a split's replicate.
    get_sample_rows: Callable[[Split], RowSelection] = attrgetter("fit")


class Splitter(Protocol):
    """A deterministic algorithm that generates the splits of a dataset."""

    @property
    def has_score_rows(self) -> bool:
        """Whether a split has a fit side and a score side."""

    @property
    def fold_count_parameter(self) -> str | None:
        """The name of the parameter that sets the number of folds or blocks, if any."""

    @property
    def guarantee(self) -> Guarantee:
        """The invariant that every split satisfies."""

    @property
    def inner_splitter(self) -> Splitter | None:
        """The inner splitter of a nested splitter, or None."""

    def separates_groups(self, dataset: Dataset) -> bool:
        """Return whether each group of `dataset` is confined to one side of a split."""

    def find_mismatch(self, dataset: Dataset) -> SplitterMismatch | None:
        """Return the reason why the splitter is incompatible with `dataset`, or None."""

    def get_estimator(self, dataset: Dataset) -> ResamplingEstimator | None:
        """Return the resampling estimator, or None if the splits are not replicates."""

    def count_splits(self, dataset: Dataset) -> int:
        """Return an upper bound on the number of splits, including inner splits."""

    def count_full_scans(self, dataset: Dataset) -> int:
        """Return the number of splits whose cost is linear in the row count."""

    def iter_splits(self, dataset: Dataset) -> Iterator[Split]:
        """Yield the splits of `dataset`, or raise `InfeasibleSplitError`."""

    def iter_alternatives(self) -> Iterator[tuple[str, Splitter]]:
        """Yield (description, splitter) pairs that change one parameter, nearest value first."""


@frozen_dataclass
class Policy:
    """A named splitter configuration, in either plan format."""

    name: str
    splitter: Splitter
    # Includes every default, so that later releases parse the same splitter from it.
    document: dict[str, object]

    @property
    def construction(self) -> str:
        return str(self.document["construction"])


@frozen_dataclass
class PlanDraft:
    """The validated splits of train, from which a plan format builds its fold file."""

    policy: Policy
    policy_sha256: str
    contract_sha256: str
    train: Dataset
    # Each split's sizes, boundaries and digest, as JSON.
    entries: list[bytes]
    # All splits if the format lists their keys, and otherwise the first few.
    splits: list[Split]


def list_nearby_values(value: int) -> list[int]:
    """Return candidate replacements for the parameter `value`, by ascending distance."""
    return sorted(
        (candidate for candidate in _CANDIDATE_VALUES if candidate != value),
        key=lambda candidate: abs(candidate - value),
    )


class BaseSplitter(BaseModel):
    """Base class of splitters whose fields are the parameters of a policy."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    construction: str
    # The parameters to vary, in this order, when the splitter is infeasible.
    tunable_parameters: ClassVar[tuple[str, ...]] = ()
    # Parameters that stored plans may predate. At their defaults they are not written, so that
    # those plans keep their bytes. Every new parameter belongs here, unless its default is None.
    omitted_when_default: ClassVar[tuple[str, ...]] = ()
    fold_count_parameter: ClassVar[str | None] = None
    has_score_rows: ClassVar[bool] = True

    @property
    @abstractmethod
    def guarantee(self) -> Guarantee: ...

    @property
    def inner_splitter(self) -> Splitter | None:
        return None

    def separates_groups(self, dataset: Dataset) -> bool:
        return False

    @abstractmethod
    def find_mismatch(self, dataset: Dataset) -> SplitterMismatch | None: ...

    def get_estimator(self, dataset: Dataset) -> ResamplingEstimator | None:
        return None

    @abstractmethod
    def count_splits(self, dataset: Dataset) -> int: ...

    def count_full_scans(self, dataset: Dataset) -> int:
        return self.count_splits(dataset)

    @abstractmethod
    def iter_splits(self, dataset: Dataset) -> Iterator[Split]: ...

    def to_nested_component(self) -> BaseSplitter:
        """Return the variant of this splitter that runs inside a nested splitter."""
        return self

    @model_serializer(mode="wrap")
    def _serialize_model(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        """Serialize the fields, except those in `omitted_when_default` that have their default."""
        fields = type(self).model_fields
        omitted = {
            name
            for name in self.omitted_when_default
            if getattr(self, name) == fields[name].default
        }
        return {name: value for name, value in serialize(self).items() if name not in omitted}

    def iter_alternatives(self) -> Iterator[tuple[str, Splitter]]:
        for name in self.tunable_parameters:
            current = getattr(self, name)
            for value in (
                [False] if isinstance(current, bool) else list_nearby_values(int(current or 0))
            ):
                with suppress(ValidationError):
                    alternative = self.model_validate(dict(self) | {name: value})
                    yield f'"{name}": {str(value).lower()}', alternative


class TimeSeriesSplitter(BaseSplitter):
    """Base class of splitters that require times."""

    @property
    def guarantee(self) -> Guarantee:
        return "forward"

    def find_mismatch(self, dataset: Dataset) -> SplitterMismatch | None:
        remediation = "Use k-fold, or freeze with --time."
        return (
            None
            if dataset.times
            else SplitterMismatch(
                "The splitter requires times, but the data has none.", remediation
            )
        )


class CrossSectionalSplitter(BaseSplitter):
    """Base class of splitters for data without times."""

    @property
    def guarantee(self) -> Guarantee:
        return "disjoint"

    def separates_groups(self, dataset: Dataset) -> bool:
        return dataset.group_clusters is not None

    def find_mismatch(self, dataset: Dataset) -> SplitterMismatch | None:
        return (
            SplitterMismatch(
                "The splitter ignores the time order of the data.", TIME_SERIES_REMEDIATION
            )
            if dataset.times
            else None
        )


class ResamplingSplitter(BaseSplitter):
    """Base class of splitters that generate random replicates."""

    replicates: RepeatCount = 1000
    seed: Seed = 0

    @property
    def guarantee(self) -> Guarantee:
        return "resample"

    def count_splits(self, dataset: Dataset) -> int:
        return self.replicates
