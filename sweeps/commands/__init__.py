"""One module for each command. Slow imports wait until a command runs."""
