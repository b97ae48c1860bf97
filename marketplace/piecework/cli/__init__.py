"""The `piecework` command. A package is a group of commands; the modules here serve them all."""
