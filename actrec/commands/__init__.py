"""One module for each command. Each has `main(args)`, which returns the exit status."""
