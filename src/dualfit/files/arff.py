"""Weka's ARFF, dense or sparse. The parser is liac-arff, in the copy that scikit-learn keeps.

SciPy's parser reads neither strings, nor sparse rows, nor accents.
"""

import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from sklearn.externals import _arff as liac_arff

from dualfit.files import typed_rows
from dualfit.files.delimited import Dialect
from dualfit.files.text_lines import TextLines, UnreadableText
from dualfit.tabular.table import Header, Spelling, Table, quoted

# Numbers and dates are declared as strings, so that they are read as in any other table. The parser
# knows no dates, and would cut the fraction off an `integer`, which Weka keeps.
_NUMBER_OR_DATE = re.compile(
    r"""\s*@attribute\s+('.*?'|".*?"|\S+)\s+(numeric|real|integer|date)\b""", re.IGNORECASE
)
_CAUSES = {
    liac_arff.BadAttributeName: "declares a name for the second time",
    liac_arff.BadAttributeType: "declares no numeric, nominal, string or date attribute",
    liac_arff.BadDataFormat: "does not have one value for each attribute",
    liac_arff.BadNominalValue: "has a value that its attribute does not declare",
}


class ArffFile:
    blank_rows = 0

    def __init__(self, plain: Path, name: str, dialect: Dialect, _wanted: Collection[str]) -> None:
        self._text = TextLines(plain, name, dialect.encoding)
        self._number = 0  # of the line that the parser has taken last
        self._line = ""
        with self._parsed() as parsed:
            names, kinds = zip(*parsed["attributes"], strict=True)
        spelling = Spelling(".", dialect.missing, dialect.day_first)
        self.header = Header(name, names, spelling, "line {}".format)
        declared = zip(self.header.names, kinds, strict=True)
        self.header.nominal = {name for name, kind in declared if isinstance(kind, list)}

    def _lines(self) -> Iterator[str]:
        for number, written in enumerate(self._text, 1):
            self._number = number
            self._line = written.strip()
            declared = _NUMBER_OR_DATE.match(self._line)
            line = f"@attribute {declared[1]} string" if declared else self._line
            # The parser takes only a space after a keyword.
            yield " ".join(line.split(maxsplit=1)) if line.startswith("@") else line

    @contextlib.contextmanager
    def _parsed(self) -> Iterator[dict[str, Any]]:
        try:
            yield liac_arff.load(self._lines(), return_type=liac_arff.DENSE_GEN)
        except UnreadableText:
            raise
        except (liac_arff.ArffException, ValueError) as error:
            cause = _CAUSES.get(type(error), "is not valid ARFF")
            raise ValueError(
                f"{self._text.name}, line {self._number}: {quoted(self._line)} {cause}."
            ) from None

    def batches(self) -> Iterator[Table]:
        with self._parsed() as parsed:
            rows = ((self._number, values) for values in parsed["data"])
            yield from typed_rows.batches(self.header, rows)
