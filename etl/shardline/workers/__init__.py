"""Runs work items on a Beam runner."""
