"""Long runs that look for faults. README.md gives the method."""
