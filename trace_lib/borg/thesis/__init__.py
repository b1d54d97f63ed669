"""The thesis's own numbers, and its intermediate files."""
