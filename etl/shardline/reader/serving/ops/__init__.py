"""TensorFlow operations that reading a request and computing an `expr` both need."""
