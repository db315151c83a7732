"""An append-only table whose deep copies share storage."""

import copy
from typing import Any

import numpy as np

MIN_CAPACITY = 64


class AppendOnlyTable:
    """Rows of floats, each with an optional object.

    pymoo's ``save_history`` deep-copies the algorithm in every generation. Rows are immutable,
    so a copy shares them until it appends (copy-on-write).
    """

    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self._objects = rows.copy(), np.empty(len(rows), dtype=object)
        self._size, self._is_shared = len(rows), False

    def __len__(self) -> int:
        return self._size

    def __deepcopy__(self, memo: dict) -> AppendOnlyTable:
        duplicate = copy.copy(self)
        duplicate._is_shared = True
        return duplicate

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: self._size]

    @property
    def objects(self) -> np.ndarray:
        return self._objects[: self._size]

    def append(self, row: Any, attached_object: Any = None) -> None:
        if self._is_shared or self._size == len(self._rows):
            growth = max(self._size, MIN_CAPACITY)
            self._rows = np.pad(self.rows, ((0, growth), (0, 0)))
            self._objects = np.pad(self.objects, (0, growth))
            self._is_shared = False
        self._rows[self._size] = row
        self._objects[self._size] = attached_object
        self._size += 1
