"""Adapters for the credential libraries of the clouds. Each one needs an extra."""
