"""The structs, limits, errors and readers that all the other packages share. Nothing does I/O."""
