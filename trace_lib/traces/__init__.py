"""Borg traces: reading shards, the Parquet store, downloads and the synthetic sample."""
