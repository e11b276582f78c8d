"""Compiles `expr` columns into TensorFlow functions, so that serving computes what DuckDB staged."""
