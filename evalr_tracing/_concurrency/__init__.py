"""The background threads and event loops, timeouts, and calls of users' code."""
