"""The handle on the rows as they were read, which keeps the rules of `_handle`."""

import hashlib
from pathlib import Path
from typing import Self

import numpy as np

from dpgen._types import Floats, Ints
from dpgen.privacy._curator import Curator
from dpgen.privacy._handle import PrivateCodes
from dpgen.privacy._holdout import save_holdout
from dpgen.privacy._ledger import Allowance, Ledger
from dpgen.tables._coding import Coding, locate
from dpgen.tables._dialect import Dialect
from dpgen.tables._read import read_table
from dpgen.tables._schema import Number, Schema
from dpgen.tables._table import Table, TableSource

MIN_NOISY_ROWS = 10


class PrivateTable:
    def __init__(self, table: Table, curator: Curator) -> None:
        self.schema = table.schema
        self._table, self._curator = table, curator
        self._spent_before = curator.ledger.spent

    @classmethod
    def read(cls, source: TableSource, schema: Schema, dialect: Dialect, curator: Curator) -> Self:
        return cls(read_table(source, schema, dialect), curator)

    def fingerprint(self) -> str:
        """For resuming alone. It has no noise, so it must never be published or acted on."""
        return hashlib.sha256(np.ascontiguousarray(self._table.values).data).hexdigest()

    def hold_out(self, share: float, path: Path, name: str) -> None:
        """Move rows to a file for later scoring, before anything is measured."""
        if self._curator.ledger.spent > self._spent_before:
            raise RuntimeError("rows that were measured cannot be given a second budget")
        held = self._curator.coins(len(self._table), share)
        ledger = self._curator.ledger
        # A run that resumes after spending has written the file, whose ledger must not start again.
        if not ledger.spent:
            unspent = Ledger(ledger.epsilon, ledger.delta)
            save_holdout(path, name, self._table.take(held), unspent, self._curator.private)
        self._table = self._table.take(~held)

    def count(self, allowance: Allowance) -> int:
        """The noisy number of rows. The true one is private."""
        noisy, _ = self._curator.counts(np.array([float(len(self._table))]), allowance)
        return max(int(noisy[0]), MIN_NOISY_ROWS)

    def histogram(self, name: str, edges: Ints, allowance: Allowance) -> tuple[Floats, float]:
        """Noisy counts between edges, then of missing values if nullable; and the noise's sd."""
        column = self.schema.columns[name]
        assert isinstance(column, Number)
        cells = locate(self._table.column(name), column, edges)
        counts = np.bincount(cells, minlength=len(edges) - 1 + column.nullable)
        return self._curator.counts(counts.astype(float), allowance, name)

    def coded(self, coding: Coding) -> PrivateCodes:
        return PrivateCodes(coding.encode(self._table), coding.sizes, self._curator)
