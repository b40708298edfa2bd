"""From the words of a command line to a function and its arguments."""
