"""`pausemesh hook`. A host starts it for every tool call, so only `asking` imports anything slow."""
