"""Descriptions of how a new output differs from a stored file. They never quote a table cell."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

from foldseal.artifacts import documents
from foldseal.artifacts.store import Chunk, OutputFile
from foldseal.files import iter_blocks
from foldseal.results.catalog import Rule
from foldseal.results.formatting import format_count, format_list, quote_value, truncate_value
from foldseal.results.result import FindingError

_MAX_DESCRIBED_FIELDS = 3
_ABSENT = object()
_MAX_LINE_BYTES = 1 << 16


class _LineDifference(NamedTuple):
    """The first line at which two files differ, with its content in each."""

    line_number: int
    stored: bytes
    new: bytes


def describe_document_differences(
    first: bytes, second: bytes, sources: tuple[str, str] = ("in the stored file", "in the new one")
) -> str:
    """Describe the fields that differ between the JSON documents `first` and `second`.

    `sources` says where each document is.
    """
    fields = []
    for content, source in zip((first, second), sources, strict=True):
        try:
            document = documents.parse_document(content, Rule.ARTIFACT_CONFLICT, "")
        except FindingError:
            return f"The document {source} is not a valid JSON object."
        fields.append(dict(_flatten_fields(document)))
    values_by_name = {
        name: values
        for name in fields[0] | fields[1]
        if (values := [side.get(name, _ABSENT) for side in fields])[0] != values[1]
    }
    if not values_by_name:
        return "The fields are equal, but their order or formatting differs."
    # The value of a hash or of a list of objects would tell the reader nothing.
    described_names = [
        name
        for name, values in values_by_name.items()
        if not name.endswith(("sha256", "hmac")) and all(map(_is_displayable, values))
    ][:_MAX_DESCRIBED_FIELDS]
    sentences = []
    for name in described_names:
        first_text, second_text = map(_format_value, values_by_name.pop(name))
        sentences.append(
            f"{quote_value(name)} is {first_text} {sources[0]}, and {second_text} {sources[1]}."
        )
    if values_by_name:
        names = format_list(values_by_name, _MAX_DESCRIBED_FIELDS)
        sentences.append(f"{'Also different' if sentences else 'Different fields'}: {names}.")
    return " ".join(sentences)


def describe_table_differences(stream: IO[bytes], output: OutputFile) -> str:
    """Describe how the CSV file `output` differs from the stored file in `stream`.

    The line is omitted if `output` is private, since it would identify a changed test label.
    """
    stored_count = _count_lines(iter_blocks(stream))
    new_count = _count_lines(output.iter_chunks())
    stream.seek(0)
    difference = _find_first_difference(stream, output.iter_chunks())
    names = _split_fields(bytes(next(iter(output.iter_chunks()))).partition(b"\n")[0])
    if difference and difference.line_number == 1:
        return f"The stored file has another header than the new one, {format_list(names)}."
    summary = "The stored file has other rows than the new one."
    if stored_count != new_count:
        summary = (
            f"The stored file has {format_count(stored_count, 'line')}, and the new one "
            f"{new_count:,}."
        )
    location = []
    if difference and not output.is_private:
        location.append(f"on line {difference.line_number}")
    if difference and (columns := _find_changed_columns(names, difference)):
        location.append(f"in {format_list(columns)}")
    return f"{summary} They first differ {', '.join(location)}." if location else summary


def describe_model_differences(
    stored: Sequence[tuple[str, str]], new: Sequence[tuple[str, str]]
) -> str:
    """Describe the differences between two lists of (model name, predictions hash).

    No metric is mentioned, because that would reveal an unrecorded test score.
    """
    stored_names, new_names = dict(stored), dict(new)
    stored_hashes, new_hashes = set(stored_names.values()), set(new_names.values())
    unknown_names = [name for name, sha256 in new if sha256 not in stored_hashes]
    names_by_description = {
        "Changed predictions": [name for name in unknown_names if name in stored_names],
        "Not in the record": [name for name in unknown_names if name not in stored_names],
        "Only in the record": [
            name for name, sha256 in stored if sha256 not in new_hashes and name not in new_names
        ],
    }
    return " ".join(
        f"{description}: {format_list(names)}."
        for description, names in names_by_description.items()
        if names
    ) or (f"The record has {format_count(len(stored), 'model')}, not {len(new):,}.")


def _flatten_fields(document: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Yield the dotted name and the value of each leaf field of `document`."""
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{name}", leaf) for name, leaf in _flatten_fields(value))
        else:
            yield key, value


def _is_displayable(value: object) -> bool:
    """Return whether `value` is a scalar or a list of scalars."""
    return not (isinstance(value, list) and any(isinstance(item, list | dict) for item in value))


def _format_value(value: object) -> str:
    """Return `value` as truncated JSON, or "absent"."""
    return "absent" if value is _ABSENT else truncate_value(json.dumps(value, ensure_ascii=False))


def _count_lines(chunks: Iterable[Chunk]) -> int:
    return sum(bytes(chunk).count(b"\n") for chunk in chunks)


def _find_first_difference(stream: IO[bytes], chunks: Iterable[Chunk]) -> _LineDifference | None:
    """Return the first line of `chunks` that differs in `stream`. A chunk ends with a newline."""
    line_count = 0
    for chunk in map(bytes, chunks):
        if (stored := stream.read(len(chunk))) != chunk:
            stored_lines = (stored + stream.readline(_MAX_LINE_BYTES)).split(b"\n")
            line_pairs = zip([*stored_lines, b""], chunk.split(b"\n"), strict=False)
            for line_number, (stored_line, new_line) in enumerate(line_pairs, line_count + 1):
                if stored_line != new_line:
                    return _LineDifference(line_number, stored_line, new_line)
        line_count += chunk.count(b"\n")
    return None


def _find_changed_columns(names: Sequence[str], difference: _LineDifference) -> list[str]:
    """Return the `names` whose fields differ in `difference`, unless a field may be quoted."""
    stored, new = _split_fields(difference.stored), _split_fields(difference.new)
    if b'"' in difference.stored + difference.new or not len(stored) == len(new) == len(names):
        return []
    return [name for name, *values in zip(names, stored, new, strict=True) if len(set(values)) > 1]


def _split_fields(line: bytes) -> list[str]:
    return next(csv.reader([line.decode(errors="replace").replace("\r", " ")]), [])
