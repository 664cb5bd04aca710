"""Data types and protocols that every layer shares. Nothing here does I/O."""
