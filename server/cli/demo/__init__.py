"""`pausemesh demo`."""
