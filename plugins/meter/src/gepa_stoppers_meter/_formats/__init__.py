"""The providers' wire formats: what a request may use at most, and what a reply says it used."""
