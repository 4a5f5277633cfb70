"""The replay buffer's columnar storage, which tracks dirty blocks so that checkpoints are incremental."""

import numpy as np
from numpy.typing import ArrayLike

from muzero.formats import REPLAY_COLUMN_NAMES, Arrays, rename_from_stored, rename_to_stored

_MAX_BLOCK_COUNT = 32  # in each column group
_MIN_BLOCK_ROWS = 1024
_COLUMN_GROUPS = "frames", "targets"  # frames are most of the bytes, and Reanalyse never updates them


class ColumnStorage:
    """Named columns of `row_count` rows, with the dtypes and row shapes of `example_columns`.

    A *block* is one column group over a range of rows, and is named GROUP-FIRST_ROW. Blocks are written to files, so
    their columns have the stored names.
    """

    def __init__(self, row_count: int, example_columns: Arrays) -> None:
        self._columns = {
            name: np.zeros((row_count, *column.shape[1:]), column.dtype) for name, column in example_columns.items()
        }
        self._block_rows = max(_MIN_BLOCK_ROWS, -(-row_count // _MAX_BLOCK_COUNT))
        self.lost_row_mask = np.zeros(row_count, bool)
        self._dirty_block_mask = np.zeros((len(_COLUMN_GROUPS), _MAX_BLOCK_COUNT), bool)

    def __getitem__(self, name: str) -> np.ndarray:
        """Return a column for reading. Writes must use `write_rows`, which marks their blocks as dirty."""
        return self._columns[name]

    def write_rows(self, rows: np.ndarray, **columns: ArrayLike) -> None:
        """Assign each keyword's values to `rows` of the column with that name."""
        block_indices = rows // self._block_rows
        for name, values in columns.items():
            self._columns[name][rows] = values
            self._dirty_block_mask[_get_group_index(name), block_indices] = True

    def pop_dirty_blocks(self, used_row_count: int) -> dict[str, Arrays]:
        """Return, by name, views of the blocks written since the last call. They end at row `used_row_count`."""
        blocks = {}
        for group_index, block_index in np.argwhere(self._dirty_block_mask).tolist():
            start = block_index * self._block_rows
            rows = slice(start, min(start + self._block_rows, used_row_count))
            columns = {
                name: column[rows] for name, column in self._columns.items() if _get_group_index(name) == group_index
            }
            blocks[f"{_COLUMN_GROUPS[group_index]}-{start}"] = rename_to_stored(columns, REPLAY_COLUMN_NAMES)
        self._dirty_block_mask[:] = False
        return blocks

    def load_block(self, name: str, block: Arrays | None) -> None:
        """Restore a block from `pop_dirty_blocks` without marking it as dirty. None marks its rows as lost."""
        start = int(name.partition("-")[2])
        if block is None:
            self.lost_row_mask[start : start + self._block_rows] = True
            return
        for column_name, values in rename_from_stored(block, REPLAY_COLUMN_NAMES).items():
            self._columns[column_name][start : start + len(values)] = values


def _get_group_index(column_name: str) -> int:
    """Return the index in `_COLUMN_GROUPS` of the column's group."""
    return 0 if column_name == "frame" else 1
