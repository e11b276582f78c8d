"""Publishes partitions as an earlier release had them. It needs no spec, and reads no source."""
