"""What a run tells the outside while it works: progress, library logs and OpenLineage events."""
