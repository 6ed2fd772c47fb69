"""Notice a row of totals near the end of a table. It would pass for an observation."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dualfit.runtime.arrays import Array
from dualfit.tabular.numbers import LARGEST
from dualfit.tabular.table import Column, Table, name_key

FOOTER_ROWS = 5
WORDS = {"total", "totals", "grandtotal", "sum", "summe", "gesamt", "合计", "总计", "合計"}
ROUNDING = 1e-4  # of a sum whose terms were rounded for display
TERMS = 5  # a total is at least so many times the mean size of what is not zero


def refuse_by_name(table: Table) -> None:
    for name, cells in zip(table.header.names, table.columns[:2], strict=False):
        is_text = cells.type in (pa.string(), pa.large_string())
        for row in range(len(cells))[-FOOTER_ROWS:] if is_text else ():
            text = cells[row].as_py() or ""
            if name_key(text).rstrip(":") in WORDS and cells.to_pylist().count(text) == 1:
                column = Column(table.header, name, cells, table.rows)
                raise column.error("this looks like a row of totals. Remove it.", row)


@dataclass(frozen=True)
class Footer:
    """The last values of a column, and its sums. Those of consecutive batches add up."""

    last: tuple[float, ...] = ()
    total: float = 0.0
    size: float = 0.0
    nonzeros: int = 0

    @classmethod
    def of(cls, values: Array) -> "Footer":
        values = values[abs(values) <= LARGEST]  # others are refused, with their line
        last = tuple(values[-FOOTER_ROWS - 1 :].tolist())
        return cls(last, float(values.sum()), float(abs(values).sum()), int(np.sum(values != 0)))

    def __add__(self, later: "Footer") -> "Footer":
        sums = self.total + later.total, self.size + later.size, self.nonzeros + later.nonzeros
        return Footer((self.last + later.last)[-FOOTER_ROWS - 1 :], *sums)

    def sum_of_earlier_rows(self) -> float | None:
        """Such a value, if there is one."""
        total, size, nonzeros = self.total, self.size, self.nonzeros
        for value, above in itertools.pairwise(reversed(self.last)):
            total, size, nonzeros = total - value, size - abs(value), nonzeros - bool(value)
            # A value that doubles from row to row is such a sum too.
            stands_out = abs(value) > 2.5 * abs(above) and abs(value) * nonzeros > TERMS * size > 0
            if stands_out and abs(value - total) <= ROUNDING * abs(value):
                return value
        return None
