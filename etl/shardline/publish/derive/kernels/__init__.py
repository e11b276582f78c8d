"""The TensorFlow code of each function in the subset.

A kernel takes a `Context` and its arguments, and returns its data, or a `Value` if it can be null or fail by itself.
It runs on all rows, so it must not raise on what a null or failed row happens to hold.
"""
