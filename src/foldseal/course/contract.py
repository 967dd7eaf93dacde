"""Parsing of contracts. A contract without column roles implies the course's layout."""

from typing import Self

from pydantic import ConfigDict, model_validator

from foldseal.artifacts import documents, layout
from foldseal.artifacts.contract import (
    NO_HASHES,
    ArtifactHashes,
    BaseContract,
    ColumnRoles,
    Contract,
    ContractFlags,
)
from foldseal.course.columns import COURSE_ROLES, is_course_layout
from foldseal.dataset.schema import SPLIT_NAMES
from foldseal.results.catalog import Rule

COURSE_ID = "a-share-drawdown-20d-v1"
_HORIZON_DAYS = 20


def supports_format_1(contract: Contract) -> bool:
    """Return whether `contract` has the course's layout, which plan format 1 requires."""
    return is_course_layout(
        contract.roles, contract.time_resolution, contract.label_kind, contract.splits
    )


def get_default_plan(contract: Contract) -> str:
    """Return the name of the default plan for `contract`."""
    return layout.COURSE_PLAN if supports_format_1(contract) else layout.DEFAULT_PLAN


def get_default_contract_id(has_course_layout: bool) -> str:
    return COURSE_ID if has_course_layout else "frozen-split-v1"


def parse_contract(data: bytes, flags: ContractFlags) -> Contract:
    """Parse and validate the contract in `data`, taking absent values from `flags`."""
    error_context = Rule.CONTRACT_INVALID, layout.CONTRACT
    document = _apply_defaults(documents.parse_document(data, *error_context), flags)
    # A course's contract may have a `schema_version` of its own, which is ignored.
    if "column_roles" in document or str(document.get("schema_version")).startswith("foldseal"):
        return documents.validate_document(
            _ExplicitContract.model_validate, document, *error_context
        )
    return _to_course_contract(
        documents.validate_document(_CourseBaseContract.model_validate, document, *error_context)
    )


def make_fallback_contract(flags: ContractFlags) -> Contract:
    """Return a substitute for an unreadable contract, so that the tables are still checked."""
    base_contract = BaseContract.model_validate(
        _apply_defaults({"artifact_hashes": NO_HASHES}, flags)
    )
    return _to_course_contract(base_contract)


class _CourseHashes(ArtifactHashes):
    """Artifact hashes that ignore unknown keys."""

    model_config = ConfigDict(extra="ignore")


class _CourseBaseContract(BaseContract):
    """A course contract, which may have unknown keys."""

    model_config = ConfigDict(extra="ignore")

    artifact_hashes: _CourseHashes


class _ExplicitContract(Contract):
    """A contract that declares its column roles or a Foldseal schema version."""

    @model_validator(mode="after")
    def _validate_test_label_times(self) -> Self:
        if self.keeps_test_label_times and not supports_format_1(self):
            raise ValueError("keeps_test_label_times requires the course's layout")
        return self


def _apply_defaults(document: dict[str, object], flags: ContractFlags) -> dict[str, object]:
    """Fill absent or null keys of `document` from `flags`, or else from the course's defaults."""
    min_label_days = _HORIZON_DAYS if document.get("contract_id") == COURSE_ID else 1
    missing_keys = [key for key in (*vars(flags), "contract_id") if document.get(key) is None]
    declared_values = {key: value for key, value in document.items() if key not in missing_keys}
    return (
        {"contract_id": COURSE_ID, "min_label_days": min_label_days}
        | flags.provided_values
        | declared_values
    )


def _to_course_contract(base_contract: BaseContract) -> Contract:
    """Return `base_contract` completed with the course's layout."""
    return Contract.model_construct(
        **dict(base_contract),
        schema_version=None,
        column_roles=ColumnRoles.from_roles(COURSE_ROLES),
        position_key=False,
        time_precision="day",
        time_zone=None,
        min_label_seconds=0,
        label_kind="binary",
        splits=list(SPLIT_NAMES),
    )
