"""Reads what users write: run files, tasks and data sets."""
