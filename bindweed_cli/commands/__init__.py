"""The command line: a thin Click module per command."""
