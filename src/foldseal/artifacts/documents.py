"""Strict parsing and canonical serialization of JSON documents."""

import json
from collections import Counter
from collections.abc import Callable
from typing import IO

import orjson
from pydantic_core import ErrorDetails, ValidationError

from foldseal import limits
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_list, quote_value, truncate_value
from foldseal.results.result import Finding, FindingError

SHA256_PATTERN = "^[0-9a-fA-F]{64}$"
_DEPTH_LIMIT_MESSAGE = f"its nesting depth exceeds the limit of {limits.MAX_DOCUMENT_DEPTH} levels"


def to_compact_json(value: object) -> bytes:
    """Serialize `value` as JSON with sorted keys and no whitespace."""
    # Copy the result, because orjson overallocates by 4 KiB or more and callers keep many.
    return memoryview(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).tobytes()


def to_canonical_json(document: object) -> bytes:
    return to_compact_json(document) + b"\n"


def read_bytes(stream: IO[bytes]) -> bytes:
    """Read and close `stream`.

    At most one byte beyond the size limit is read, which is enough for `parse_document` to reject
    the file.
    """
    with stream:
        return stream.read(limits.MAX_DOCUMENT_BYTES + 1)


def parse_document(data: bytes, rule: Rule, file: str) -> dict[str, object]:
    """Parse `data` as a JSON object. On failure, raise `FindingError` for `rule` and `file`."""
    line = None
    try:
        if len(data) > limits.MAX_DOCUMENT_BYTES:
            raise ValueError(f"it exceeds the limit of {limits.MAX_DOCUMENT_BYTES >> 20} MiB")
        # orjson would accept a duplicate key and keep the last value.
        document = json.loads(data.decode("utf-8-sig"), object_pairs_hook=_reject_duplicate_keys)
        if not isinstance(document, dict):
            raise ValueError(f"the top-level value is {type(document).__name__}, not a JSON object")
        _validate_nesting_depth(document, 1)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except json.JSONDecodeError as error:
        cause, line = f"it is not JSON ({error.msg}, column {error.colno})", error.lineno
    except RecursionError:
        cause = _DEPTH_LIMIT_MESSAGE
    except ValueError as error:
        cause = str(error)
    else:
        return document
    remediation = f"Restore {file}, or save it as one JSON object in UTF-8."
    raise FindingError(Finding(rule, f"{file} is invalid: {cause}.", remediation, file, line))


def validate_document[Valid](
    validator: Callable[[object], Valid],
    document: dict[str, object],
    rule: Rule,
    file: str | None,
    get_allowed_keys: Callable[[tuple[int | str, ...]], list[str]] = lambda _: [],
) -> Valid:
    """Run the pydantic `validator` on `document`, and raise its errors as `FindingError`.

    `get_allowed_keys` returns the valid keys at an error location.
    """
    try:
        return validator(document)
    except ValidationError as error:
        errors = error.errors()
        problem = " ".join(
            _format_validation_error(details, get_allowed_keys(details["loc"]))
            for details in errors[:5]
        )
        raise FindingError(Finding(rule, problem, file=file, count=len(errors))) from None


def _format_validation_error(details: ErrorDetails, allowed_keys: list[str]) -> str:
    field = ".".join(truncate_value(str(part)) for part in details["loc"])
    if details["type"] == "extra_forbidden":
        hint = f"; the allowed keys are {format_list(allowed_keys)}" if allowed_keys else ""
        return f"The key '{field}' is unknown{hint}."
    if details["type"] == "missing":
        return f"The key '{field}' is missing."
    message = details["ctx"]["error"] if details["type"] == "value_error" else details["msg"]
    return f"{field}: {message}." if field else f"{message}."


def _reject_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    document = dict(pairs)
    if len(document) < len(pairs):
        duplicate_key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"it has the duplicate key {quote_value(duplicate_key)}")
    return document


def _validate_nesting_depth(value: object, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth > limits.MAX_DOCUMENT_DEPTH:
            raise ValueError(_DEPTH_LIMIT_MESSAGE)
        for item in value.values() if isinstance(value, dict) else value:
            _validate_nesting_depth(item, depth + 1)
