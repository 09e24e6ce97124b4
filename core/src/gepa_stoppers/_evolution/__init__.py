"""Prompt evolution by GEPA (arXiv:2507.19457), as a client of the supervisor."""
