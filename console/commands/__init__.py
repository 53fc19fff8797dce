"""One module for each subcommand of `shedder`."""
