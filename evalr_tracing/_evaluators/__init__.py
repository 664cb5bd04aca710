"""Evaluators, which return a typed verdict for any input."""
