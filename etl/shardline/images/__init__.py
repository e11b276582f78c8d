"""Image files, from their paths to packs in the store. Staged rows only point into the packs."""
