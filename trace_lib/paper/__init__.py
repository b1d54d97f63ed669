"""What goes into a paper: figures, tables and numbers, with their captions."""
