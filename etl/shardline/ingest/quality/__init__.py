"""Great Expectations' verdict on a partition, and the quarantine of rejected rows."""
