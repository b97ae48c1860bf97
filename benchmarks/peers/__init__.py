"""Other servers that the paid call is measured beside. None is a dependency of Piecework."""
