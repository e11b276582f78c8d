"""The written formats, in the standard library alone, so that the writer and the reader share them."""
