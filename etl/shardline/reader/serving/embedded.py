"""A lookup with `embed`: its table as tensors, and the search in it."""

import hashlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from shardline.errors import DataError
from shardline.formats.manifest import LookupEntry
from shardline.reader.core.folder import Folder
from shardline.reader.serving.columns import Values
from shardline.reader.serving.ops.tensors import Tensor, null_of


class EmbeddedTable:
    """Each column has one more row than the file, a null one, for the keys that find no match."""

    def __init__(self, folder: Folder, lookup: LookupEntry) -> None:
        assert lookup.table
        content = folder.read(lookup.table)
        if hashlib.sha256(content).hexdigest() != lookup.sha256:
            raise DataError(
                f"{folder.url_of(lookup.table)} is damaged. Copy the dataset's folder again, or run "
                "`shardline verify --repair`."
            )
        with np.load(io.BytesIO(content)) as arrays, tf.init_scope():
            count = int(arrays["keys"])
            keys = _joined([_flat(arrays, index) for index in range(count)])
            rows = tf.size(keys, tf.int64)
            # The initialiser takes the numbers as an array, since an export stores it as constants.
            numbers = tf.lookup.KeyValueTensorInitializer(keys, np.arange(int(rows)))
            self.index = tf.lookup.StaticHashTable(numbers, default_value=int(rows))
            self._columns = {name: _column(arrays, count + at) for at, name in enumerate(arrays["values"].tolist())}

    def column(self, name: str, keys: Sequence[Values]) -> Values:
        """No row has a null key, so the marker for one finds nothing."""
        rows, column = self.index.lookup(_joined([key.data for key in keys])), self._columns[name]
        return Values(tf.gather(column.data, rows), tf.gather(column.null, rows))


def _joined(keys: Sequence[Tensor]) -> Tensor:
    """One text for each row. The lengths keep ("a", "bc") apart from ("ab", "c")."""
    texts = [key if key.dtype == tf.string else tf.strings.as_string(key) for key in keys]
    lengths = [tf.strings.as_string(tf.strings.length(text)) for text in texts[:-1]]
    return tf.strings.join([*lengths, *texts], ":")


def _flat(arrays: Any, index: int) -> Tensor:
    data = arrays[f"{index}.data"]
    if f"{index}.texts" not in arrays:
        return tf.constant(data)
    offsets = arrays[f"{index}.texts"]
    return tf.strings.substr(tf.constant(data.tobytes()), offsets[:-1], np.diff(offsets))


def _column(arrays: Any, index: int) -> Values:
    flat, null = _flat(arrays, index), tf.constant(np.append(arrays[f"{index}.null"], True))
    if f"{index}.rows" not in arrays:
        return Values(tf.concat([flat, [null_of(flat.dtype)]], 0), null)
    offsets = arrays[f"{index}.rows"]
    return Values(tf.RaggedTensor.from_row_splits(flat, np.append(offsets, offsets[-1]), validate=False), null)
