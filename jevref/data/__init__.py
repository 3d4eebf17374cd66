"""Data sets: reading their rows, scoring them, and writing the answers."""
