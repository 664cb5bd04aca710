"""Mask secrets and personal data."""
