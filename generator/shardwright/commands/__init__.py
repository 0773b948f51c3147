"""What each command does. `shardwright.cli` parses the arguments, and imports only the command that is run."""
