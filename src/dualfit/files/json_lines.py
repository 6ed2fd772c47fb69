"""JSON lines: an object to a line, whose keys are the columns.

Python's parser reads them, since Arrow's refuses a key that has a number in one line and "NA" in
the next, and so could neither take `--missing` nor name the stray words.
"""

import json
from collections.abc import Collection, Iterator
from pathlib import Path

from dualfit.files import typed_rows
from dualfit.files.delimited import Dialect
from dualfit.files.other_formats import JSON_DOCUMENT
from dualfit.files.text_lines import TextLines
from dualfit.tabular.table import MOST_COLUMNS, Header, Table, quoted

_REMARKS = ("#", "//", "```")  # comments, and the fence of a block copied from Markdown

Record = dict[str, object]


class JsonLinesFile:
    blank_rows = 0

    def __init__(self, plain: Path, name: str, dialect: Dialect, _wanted: Collection[str]) -> None:
        """Read all the keys, since a writer may leave out those whose value is missing."""
        self._text = TextLines(plain, name, dialect.encoding)
        self._keys: Record = {}
        for _, record in self._records():
            self._keys.update(record)
            if len(self._keys) > MOST_COLUMNS:
                raise ValueError(f"{name}: it has more than {MOST_COLUMNS:,} keys, the limit.")
        if not self._keys:
            raise ValueError(f"{name}: its objects have no keys.")
        spelling = typed_rows.spelling((values for _, values in self._rows()), dialect)
        self.header = Header(name, list(self._keys), spelling, "line {}".format)

    def _objects(self) -> Iterator[tuple[int, Record]]:
        for number, line in enumerate(self._text, 1):
            if not line.strip() or line.lstrip().startswith(_REMARKS):
                continue
            try:
                found = json.loads(line.lstrip("\ufeff"))  # each of several joined files has a mark
            except (ValueError, RecursionError) as error:
                raise self._no_object(number, line, getattr(error, "msg", "too large")) from None
            if not isinstance(found, dict):
                raise self._no_object(number, line, "it has no keys")
            yield number, found

    def _no_object(self, number: int, line: str, why: str) -> ValueError:
        return ValueError(
            f"{self._text.name}, line {number}: {quoted(line.strip())} is not a JSON object "
            f"({why.removesuffix(' at').lower()}). Write one whole object on each line."
        )

    def _records(self) -> Iterator[tuple[int, Record]]:
        count = 0
        found: Record = {}
        for number, found in self._objects():
            count += 1
            yield number, dict(_flattened(found))
        if count == 1 and _holds_columns(found):
            raise ValueError(f"{self._text.name}: this is {JSON_DOCUMENT}")

    def _rows(self) -> Iterator[tuple[int, typed_rows.Values]]:
        for number, record in self._records():
            yield number, list(map(record.get, self._keys))

    def batches(self) -> Iterator[Table]:
        return typed_rows.batches(self.header, self._rows())


def _flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the values, with those of an inner object under names such as "address.city"."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _holds_columns(record: Record) -> bool:
    """Tell whether a lone object is a whole table, as pandas or a web service writes one."""
    lists = [value for value in record.values() if isinstance(value, list)]
    has_rows = any(isinstance(item, dict | list) for value in lists for item in value[:1])
    key_sets = {tuple(value) if isinstance(value, dict) else None for value in record.values()}
    has_one_index = len(record) > 1 and len(key_sets) == 1 and None not in key_sets
    return has_rows or has_one_index or 0 < len(lists) == len(record)
