"""A run's append-only record on disk. docs/journal.md gives the format."""
