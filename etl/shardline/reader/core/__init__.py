"""Selects, orders, divides and decodes a release's rows, with NumPy alone."""
