"""Where the bytes are: a manifest, and Parquet files that an ingest writes in one shuffle."""
