"""The commands that only read: releases, lineage, diff, inspect, quarantine and the report."""
