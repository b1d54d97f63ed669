"""Running notebooks: a project's figures, and parameter sweeps."""
