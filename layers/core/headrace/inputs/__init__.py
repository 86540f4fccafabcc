"""Reading and validating an input file. Nothing here does I/O or reads a clock."""
