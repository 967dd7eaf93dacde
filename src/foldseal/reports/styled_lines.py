"""Styled lines, from which the text report is built."""

from foldseal.frozen_dataclass import frozen_dataclass
from foldseal.results.formatting import (
    escape_ci_commands,
    escape_unprintable_text,
    get_display_width,
)

LINE_WIDTH = 79
_MIN_WRAPPED_WIDTH = 20


@frozen_dataclass
class StyledLine:
    """A line of (text, style) spans. If `wraps`, a terminal wraps the last span with an indent."""

    spans: tuple[tuple[str, str], ...] = ()
    wraps: bool = True

    def __str__(self) -> str:
        return escape_ci_commands("".join(text for text, _ in self.spans).rstrip())

    def wrap_to_width(self, width: int) -> list[StyledLine]:
        """Return the lines that this line occupies in a terminal of `width` columns."""
        if not (self.wraps and self.spans):
            return [self]
        *prefix, (text, style) = self.spans
        indent = sum(get_display_width(prefix_text) for prefix_text, _ in prefix)
        first, *others = _wrap_text(text, max(width - indent, _MIN_WRAPPED_WIDTH))
        return [
            StyledLine((*prefix, (first, style))),
            *(StyledLine(((" " * indent, ""), (part, style))) for part in others),
        ]


def build_line(*spans: str | tuple[str, str], wraps: bool = True) -> StyledLine:
    """Return a line of escaped `spans`, each a string or a (text, style) pair."""
    styled = ((span, "") if isinstance(span, str) else span for span in spans)
    return StyledLine(
        tuple((escape_unprintable_text(text), style) for text, style in styled), wraps
    )


def build_heading(title: str) -> list[StyledLine]:
    """Return a blank line followed by `title` in bold."""
    return [StyledLine(), build_line((title, "bold"))]


def _wrap_text(text: str, max_width: int) -> list[str]:
    """Wrap `text` by display width, which `textwrap` ignores. A long word is not split."""
    first_word, *words = text.split(" ")
    lines = [first_word]
    for word in words:
        if get_display_width(f"{lines[-1]} {word}") > max_width and word:
            lines.append(word)
        else:
            lines[-1] += f" {word}"
    return list(map(escape_ci_commands, lines))
