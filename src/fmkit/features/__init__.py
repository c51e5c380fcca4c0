"""From what users hold to the checked, scaled rows that kernels read."""
