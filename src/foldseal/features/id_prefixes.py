"""The prefixes of ids and paths that may name an entity, as patterns for `--group-pattern`."""

import re
from collections.abc import Iterator

from foldseal.columnar import arrow
from foldseal.columnar.arrays import Floats
from foldseal.features.encoding import encode_features

_MAX_PROBE_VALUES = 64
_SEPARATORS = ("/", "\\", "_", "-", ".")


def list_prefix_patterns(texts: arrow.Array) -> list[str]:
    """Return the prefix patterns that match every non-empty probe value of `texts`.

    The probe values are the first `_MAX_PROBE_VALUES` items. Patterns with identical captures are
    deduplicated.
    """
    probes = [text for text in texts.slice(0, _MAX_PROBE_VALUES).to_pylist() if text]
    if 2 * sum(text.count(" ") > 2 for text in probes) >= len(probes):
        return []
    patterns_by_captures: dict[tuple[str, ...], str] = {}
    for pattern in _iter_patterns(probes[0]):
        matches = [re.search(pattern, text) for text in probes]
        if all(matches):
            captures = tuple(match[1] for match in matches if match)
            patterns_by_captures.setdefault(captures, pattern)
    return list(patterns_by_captures.values())


def encode_prefixes(texts: arrow.Array, pattern: str) -> Floats | None:
    """Return the encoded capture group of `pattern` for each of `texts`.

    Return None if a non-empty text does not match.
    """
    whole_pattern = f"(?s)^.*?(?:{pattern}).*$"
    if not (arrow.match_regex(texts, whole_pattern) | arrow.find_empty_strings(texts)).all():
        return None
    return encode_features(arrow.replace_regex(texts, whole_pattern, r"\1"))


def _iter_patterns(example: str) -> Iterator[str]:
    """Yield the patterns for the separators in `example`, in the syntax of Python and RE2."""
    for character in filter(example.__contains__, _SEPARATORS):
        separator = character if character == "-" else re.escape(character)
        yield f"^(.+){separator}"
        yield f"^(.+?){separator}"
        yield f"^(.+){separator}.*{separator}"
        # The leading directories may name the side, so also try the end of a path alone.
        if character == "/":
            yield "([^/]+)/[^/]*$"
        elif "/" in example:
            yield f"([^/]+){separator}[^/]*$"
            yield f"([^/]+?){separator}[^/]*$"
