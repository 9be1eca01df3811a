"""The command line. `program` is the way in, and `commands` has one file for each command."""
