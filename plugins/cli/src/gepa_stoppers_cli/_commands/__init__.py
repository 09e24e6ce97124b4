"""What the commands do. Each function gives its exit status."""
