"""Feeds each parser mutations of valid input."""
