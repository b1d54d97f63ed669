"""Getting data: Google's public buckets, and your own Slurm cluster."""
