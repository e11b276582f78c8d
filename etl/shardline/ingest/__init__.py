"""From a source to staged partitions. It imports no TensorFlow."""
