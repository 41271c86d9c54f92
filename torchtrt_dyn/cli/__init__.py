"""The command: arguments, output and exit codes."""
