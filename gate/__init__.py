"""The two gates that put a policy in front of an agent's tool calls: the hook and the guard."""
