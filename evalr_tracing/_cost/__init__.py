"""Prices, budget limits, and the metering of paid calls."""
