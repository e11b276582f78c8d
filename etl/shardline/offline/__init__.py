"""Features and rows as Parquet, outside any training job: `apply`, `snapshot` and `dump`. It only reads the store."""
