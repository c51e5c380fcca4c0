"""Training: the solvers and the one loop that drives them."""
