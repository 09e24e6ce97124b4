"""Policies inside other frameworks. Each has its own module and its own extra."""
