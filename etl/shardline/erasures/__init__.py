"""What a dataset remembers of the people that it has erased, and how it knows their values again."""
