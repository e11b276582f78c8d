"""From staged rows to shards: apply the graph, encode, frame and compress."""
