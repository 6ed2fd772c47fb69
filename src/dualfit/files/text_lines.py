"""The lines of a text file, or a message that names the one that cannot be read."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

LONGEST_LINE = 2**25  # characters: so that a file with no line ends cannot fill the memory


class UnreadableText(ValueError):
    """The text is in another encoding, or a line is too long."""


@dataclass(frozen=True)
class TextLines:
    path: Path
    name: str
    encoding: str

    def _open(self, errors: str) -> io.TextIOWrapper:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        return self.path.open(encoding=encoding, errors=errors, newline="")

    def __iter__(self) -> Iterator[str]:
        return self.lines("strict")

    def lines(self, errors: str) -> Iterator[str]:
        """Yield the lines with their ends. `errors` is as in `open`."""
        try:
            with self._open(errors) as text:
                while line := text.readline(LONGEST_LINE):
                    if len(line) == LONGEST_LINE:
                        raise UnreadableText(
                            f"{self.name}: a line is past the limit of {LONGEST_LINE:,} letters."
                        )
                    yield line
        except UnicodeError:
            raise self.encoding_error() from None

    def encoding_error(self) -> UnreadableText:
        with self._open("replace") as text:
            line = next((k for k, line in enumerate(text, 1) if "\ufffd" in line), 1)
        return UnreadableText(
            f"{self.name}, line {line}: the text is not {self.encoding.upper()}. "
            "Save it as UTF-8, or pass --encoding, such as cp1252, gb18030 or utf-16."
        )
