"""Each module measures some rows of the table, given the command line's options."""
