"""Builds a partition from its fragments: derive, filter, de-duplicate, check, split and order."""
