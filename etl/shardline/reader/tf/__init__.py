"""Hands the core's rows to TensorFlow as a tf.data.Dataset of batches."""
