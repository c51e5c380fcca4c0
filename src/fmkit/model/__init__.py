"""Parameters and scoring. Knows nothing of training."""
