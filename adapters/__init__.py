"""A continuation in other vocabularies."""
