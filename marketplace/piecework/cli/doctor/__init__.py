"""`piecework doctor`: what is wrong with a set-up, and the way out. It changes nothing."""
