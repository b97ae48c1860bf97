"""`piecework doctor`: read-only health checks of a set-up, each with a suggested fix."""
