"""What `gepa_stoppers.testing` exports."""
