"""Lookup and parsing of policies, dispatched to the plan format of their schema version."""

import mmap
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Protocol

from foldseal.artifacts import documents, layout
from foldseal.artifacts.contract import Contract
from foldseal.artifacts.store import OutputFile
from foldseal.course import format_1 as course_plan
from foldseal.course.contract import get_default_plan
from foldseal.dataset.dataset import Dataset
from foldseal.errors import UsageError
from foldseal.files import open_regular_file
from foldseal.plans import format_2
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_list, format_path, quote_value
from foldseal.results.result import FileDifference, Finding, FindingError
from foldseal.splitters.base import PlanDraft, Policy, SplitterMismatch


class FoldFile(Protocol):
    """A serialized fold file of either format."""

    @property
    def output(self) -> OutputFile: ...

    def iter_fold_hashes(self) -> Iterator[str]: ...

    def find_differences(self, stored: mmap.mmap) -> Iterator[FileDifference]:
        """Yield the differences between the splits in `stored` and the splits of this file."""


class PlanFormat(Protocol):
    """The interface of a module that implements a plan storage format."""

    # Whether the fold file lists each split's keys.
    LISTS_KEYS: bool
    # Whether the fold file holds the contract's hash, and so depends on the labels.
    BINDS_CONTRACT: bool
    # Whether hashes of this plan are registered externally before it is stored.
    IS_PRESCRIBED: bool
    # Text appended to a finding about a policy whose contract id does not match.
    CONTRACT_ID_HINT: str

    def parse_policy(self, document: dict[str, object], file: str | None) -> Policy:
        """Validate `document`. Findings refer to `file`."""

    def build_default_policy(self, contract: Contract) -> dict[str, object]:
        """Return the policy document for a directory that records no default policy."""

    def find_format_mismatch(self, contract: Contract) -> SplitterMismatch | None:
        """Return the reason why the format cannot store a plan for `contract`, or None."""

    def build_fold_file(self, draft: PlanDraft) -> FoldFile:
        """Serialize the splits of `draft`."""

    def get_compatibility_hint(self, contract: Contract, train: Dataset) -> str:
        """Return why another writer would serialize `train` differently, or an empty string."""


# Keyed by a policy's `schema_version`.
PLAN_FORMATS: dict[str, PlanFormat] = {"1": course_plan, "2": format_2}


def get_plan_format(plan_name: str) -> PlanFormat:
    return course_plan if plan_name == course_plan.NAME else format_2


def list_example_policies() -> dict[str, Path]:
    """Return the path of each bundled example policy, by name."""
    package_directory = Path(__file__).parent
    # The wheel holds a copy of the repository's `policies` directory.
    directory = package_directory / "examples"
    if not directory.is_dir():
        directory = package_directory.parents[2] / "policies"
    return {path.stem: path for path in sorted(directory.glob("*.json"))}


def find_policy(source: str | os.PathLike[str] | Mapping[str, object]) -> Policy:
    """Parse the policy `source`, which is a file path, the name of an example, or a document."""
    if isinstance(source, Mapping):
        return parse_policy(dict(source), None)
    if not isinstance(source, str | os.PathLike):
        type_name = type(source).__name__
        raise UsageError(f"policy must be a file, an example's name or a dict, not {type_name}.")
    path = Path(source)
    if not os.path.exists(path) or path.is_dir():
        examples = list_example_policies()
        if (name := os.fspath(source).removesuffix(".json")) not in examples:
            problem = f"There is no policy file or example {quote_value(format_path(source))}."
            raise UsageError(f"{problem} The examples are {format_list(examples, 30)}.")
        path = examples[name]
    # The leading "./" distinguishes this file in reports from a frozen file with the same name.
    file = format_path(os.path.join(os.curdir, source))
    return read_policy(open_regular_file(path, file), file)


def read_policy(stream: IO[bytes], file: str) -> Policy:
    """Read and parse a JSON policy from `stream`. Findings refer to `file`."""
    return parse_policy(
        documents.parse_document(documents.read_bytes(stream), Rule.POLICY_INVALID, file), file
    )


def parse_policy(document: dict[str, object], file: str | None) -> Policy:
    """Parse `document` in the format of its `schema_version`, or raise `FindingError`."""
    version = document.get("schema_version")
    if not isinstance(version, str) or version not in PLAN_FORMATS:
        versions = " or ".join(f'"{supported_version}"' for supported_version in PLAN_FORMATS)
        problem = f"schema_version: Input should be {versions}, in quotes."
        raise FindingError(Finding(Rule.POLICY_INVALID, problem, file=file))
    return PLAN_FORMATS[version].parse_policy(document, file)


def build_default_policy(contract: Contract) -> dict[str, object]:
    return get_plan_format(get_default_plan(contract)).build_default_policy(contract)


def get_default_policy(contract: Contract) -> Policy:
    """Return the default policy that `contract` records, or else that of its plan format."""
    return parse_policy(contract.default_policy or build_default_policy(contract), layout.CONTRACT)
