"""The `dc-compile` command: one file a subcommand, parsing and printing only."""
