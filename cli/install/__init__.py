"""Adding PauseMesh to a host's config, and taking it out."""
