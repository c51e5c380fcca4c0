"""Learning from a log of choices, where each query chose some items of a catalogue and all others are negatives."""
