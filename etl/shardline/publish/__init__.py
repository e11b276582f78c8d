"""From staged partitions to a release. It imports no Great Expectations."""
