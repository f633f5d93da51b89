"""One reader per file format. Each model reader ends at a Network."""
