"""One open dataset: its store and catalog together, its runs, and the status of its partitions."""
