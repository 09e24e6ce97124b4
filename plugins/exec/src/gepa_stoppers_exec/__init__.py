"""`gepa-stoppers exec`: a proxy on loopback that governs the model calls of any command."""
