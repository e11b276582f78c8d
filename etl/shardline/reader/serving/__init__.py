"""Runs a release's transform on raw values, and exports it with a model."""
