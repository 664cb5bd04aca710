"""Detect a falling pass rate or a spent budget, and send the alert."""
