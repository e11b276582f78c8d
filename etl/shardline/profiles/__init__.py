"""Mergeable statistics of staged rows, and drift."""
