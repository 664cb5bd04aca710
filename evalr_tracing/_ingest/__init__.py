"""Pure functions from span records to test cases and conversation turns."""
