"""The built-in providers. They are found through entry points, as anybody's are."""
