"""The ``benchbook`` command, with a file for each subcommand. Each imports its work only to run."""
