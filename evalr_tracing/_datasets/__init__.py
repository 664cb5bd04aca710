"""Read, write and evaluate files of test cases."""
