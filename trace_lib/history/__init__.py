"""What happened to each task, and what is known: histories, views, coverage and caveats."""
