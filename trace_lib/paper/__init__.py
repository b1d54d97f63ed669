"""What goes into a paper: the style, and saving figures, tables and numbers."""
