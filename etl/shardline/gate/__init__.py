"""Every guard on what may pass: a drop into the ledger, a partition's rows into a release, a release to training."""
