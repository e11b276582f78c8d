"""The column types on Arrow: schemas, parsing of raw values, hashing and expressions."""
