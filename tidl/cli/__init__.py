"""The command line: flags and printing, in one module per command."""
