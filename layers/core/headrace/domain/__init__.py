"""Records and their transitions. Nothing here does I/O or reads a clock."""
