"""Kills each kind of loop at random moments, resumes it, and checks what that cost."""
