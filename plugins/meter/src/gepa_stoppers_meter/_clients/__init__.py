"""How `meter()` comes upon the requests of each HTTP library."""
