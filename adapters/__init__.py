"""Connects PauseMesh to the outside: protocols, agent frameworks, notices, sign-on and git."""
