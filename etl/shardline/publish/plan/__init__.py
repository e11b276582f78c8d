"""Decides what a publish does: `load` reads, `builder` decides without I/O, and `explain` words it."""
