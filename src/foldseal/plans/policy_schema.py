"""Validation and JSON Schema of format 2 policies."""

import functools
import operator
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, TypeAdapter, create_model

from foldseal.artifacts import documents, layout
from foldseal.artifacts.contract import NonEmptyString
from foldseal.course.policy import CoursePolicy
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_list
from foldseal.results.result import Finding, FindingError
from foldseal.splitters.base import BaseSplitter, Policy
from foldseal.splitters.nested import Nested
from foldseal.splitters.registry import SPLITTER_TYPES

_MODELS: list[type[BaseSplitter]] = [*SPLITTER_TYPES, Nested]
CONSTRUCTIONS = {
    get_args(model.model_fields["construction"].annotation)[0]: model for model in _MODELS
}


class PolicyHeader(BaseModel, defer_build=True):
    """The fields that every format 2 policy has in addition to its splitter's parameters."""

    schema_version: Literal["2"]
    name: Annotated[str, Field(pattern=f"^{layout.PLAN_NAME_PATTERN}$")]
    contract_id: NonEmptyString | None = None
    manifest_sha256: Annotated[str, Field(pattern=documents.SHA256_PATTERN)] | None = None


def parse_named_policy(document: dict[str, object], file: str | None) -> Policy:
    """Validate a format 2 `document` and fill in its defaults, or raise `FindingError`."""
    construction = document.get("construction")
    if not isinstance(construction, str) or construction not in CONSTRUCTIONS:
        problem = f"construction: Input should be one of {format_list(CONSTRUCTIONS)}."
        raise FindingError(Finding(Rule.POLICY_INVALID, problem, file=file))
    model = _build_policy_model(CONSTRUCTIONS[construction])

    def list_allowed_keys(location: tuple[int | str, ...]) -> list[str]:
        # Inside a nested policy, pydantic puts the construction's name before the key.
        owner = CONSTRUCTIONS.get(str(location[-2]), model) if len(location) > 1 else model
        return list(owner.model_fields)

    validated = documents.validate_document(
        model.model_validate, document, Rule.POLICY_INVALID, file, list_allowed_keys
    )
    normalized_document = validated.model_dump(exclude_none=True)
    parameters = {
        key: value
        for key, value in normalized_document.items()
        if key not in PolicyHeader.model_fields
    }
    return Policy(
        normalized_document["name"],
        CONSTRUCTIONS[construction].model_validate(parameters),
        normalized_document,
    )


def build_json_schema() -> dict[str, object]:
    """Return the JSON Schema for policies of both formats."""
    models: list[Any] = [_build_policy_model(model) for model in CONSTRUCTIONS.values()]
    schema = TypeAdapter(functools.reduce(operator.or_, [*models, CoursePolicy])).json_schema()
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "Foldseal policy", **schema}


@functools.cache
def _build_policy_model(model: type[BaseSplitter]) -> type[BaseModel]:
    """Return a model with the fields of `PolicyHeader` and of the splitter `model`."""
    return create_model(
        f"{model.__name__}Policy", __base__=(PolicyHeader, model), __doc__=model.__doc__
    )
