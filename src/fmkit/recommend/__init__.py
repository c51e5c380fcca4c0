"""Top-k lists from a log of events."""
