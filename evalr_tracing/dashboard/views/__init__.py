"""The request handlers, one module for each group of pages."""
