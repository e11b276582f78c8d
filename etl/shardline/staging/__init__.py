"""From a source's cells to a partition's typed rows: parse, derive, de-duplicate, split, order."""
