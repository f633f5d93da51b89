"""The command line: one module per command, and the pictures they draw."""
