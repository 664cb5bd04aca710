"""Bounded copies of arguments, results and stream chunks."""
