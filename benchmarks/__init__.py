"""gepa-stoppers beside gepa, gepa-adk and ai-query, on the same work in one run."""
