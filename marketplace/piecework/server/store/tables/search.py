"""What searching and planning from goals keep."""
