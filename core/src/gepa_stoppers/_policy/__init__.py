"""From names to a checked tree of stoppers, and to the hooks that a run calls."""
