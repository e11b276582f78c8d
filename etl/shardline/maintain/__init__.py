"""The commands that look after a store: verify, gc, recover, tag and forget."""
