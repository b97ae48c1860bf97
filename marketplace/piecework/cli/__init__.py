"""The `piecework` command. Each package is a group of commands, and the modules here are shared."""
