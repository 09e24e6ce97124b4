"""Wire formats: what a request asks for, and what a reply says that it used. They do no I/O."""
