"""Copies each new drop into the store, and cuts it into one fragment for each partition."""
