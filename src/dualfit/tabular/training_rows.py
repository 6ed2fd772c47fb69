"""The rows that every choice is made on. None of them is held out."""

from dataclasses import dataclass, replace

import numpy as np

from dualfit.runtime.arrays import Array, Matrix
from dualfit.tabular.encoder import Encoder, Scaling
from dualfit.tabular.schema import Records, Schema
from dualfit.tabular.splits import Splitter, first_of_each


@dataclass(frozen=True)
class TrainingRows:
    """Some `rows` of the `records`, with their targets in the user's units, and their splitter."""

    schema: Schema
    records: Records
    rows: Array
    y: Array
    has_classes: bool
    scaling: Scaling
    splitter: Splitter
    #: The rarest class's share of these rows, over its share of those that they were drawn from.
    enrichment: float = 1.0

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, part: Array) -> "TrainingRows":
        splitter = self.splitter.take(part)
        return replace(self, rows=self.rows[part], y=self.y[part], splitter=splitter)

    def encoder(self, scaling: Scaling, part: Array | slice = slice(None)) -> Encoder:
        return Encoder.learn(self.records, self.rows[part], self.schema, scaling)

    def encoded(self, scaling: Scaling, part: Array | slice = slice(None)) -> Matrix:
        """Encode all these rows, as those in `part` suggest."""
        return self.encoder(scaling, part).encode(self.records, self.rows)

    def sample(self, size: int, seed: int, *, favours_rare: bool = False) -> "TrainingRows":
        """Draw about so many rows, of each class in proportion unless it `favours_rare` ones."""
        if len(self) <= size:
            return self
        strata = self.y if self.has_classes else np.zeros(len(self), np.intp)
        counts = np.bincount(strata)
        wanted = np.ceil(counts * size / len(self))
        if favours_rare:
            wanted = np.minimum(counts, _level(counts, size))
        drawn = self.take(np.flatnonzero(first_of_each(strata, wanted, seed)))
        if not favours_rare:
            return drawn
        rarest = np.where(counts > 0, counts, np.inf).argmin()
        enrichment = (wanted[rarest] / len(drawn)) / (counts[rarest] / len(self))
        return replace(drawn, enrichment=float(enrichment))


def _level(counts: Array, total: int) -> int:
    """Return the cap on the counts at which they add up to the total."""
    ascending = np.sort(counts)
    below = ascending.cumsum() - ascending
    return int(np.ceil(((total - below) / np.arange(len(counts), 0, -1)).max()))
