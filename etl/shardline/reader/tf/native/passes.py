"""The count of iterations as a TensorFlow resource, since a native dataset calls no Python."""

import tensorflow as tf

from shardline.reader.core.passes import PassCounter

_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's name for a resource that goes with its last handle


class NativePassCounter(PassCounter):
    """It uses a bare variable, which no distribution strategy mirrors or moves."""

    _handle: tf.Tensor | None = None

    @property
    def counted(self) -> int:
        with tf.init_scope():
            return int(self._read())

    @counted.setter
    def counted(self, count: int) -> None:
        with tf.init_scope(), tf.device("CPU:0"):
            self._handle = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=_ANONYMOUS)
            self._write(tf.constant(count, tf.int64))

    def begin_in_graph(self) -> tf.Tensor:
        number = self._read()
        self._write(number + (tf.sign(number) if self.counts_from else 1))
        return number

    def given_in_graph(self, batches: tf.Tensor) -> tf.Tensor:
        return self._write(tf.maximum(self._read(), tf.cast(tf.equal(batches, self.counts_from), tf.int64)))

    def _read(self) -> tf.Tensor:
        return tf.ensure_shape(tf.raw_ops.ReadVariableOp(resource=self._handle, dtype=tf.int64), [])

    def _write(self, count: tf.Tensor) -> tf.Operation:
        return tf.raw_ops.AssignVariableOp(resource=self._handle, value=count)
