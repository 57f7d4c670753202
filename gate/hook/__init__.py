"""`pausemesh hook`, which applies the policy to a coding agent's tool calls. Start reading at `main.py`."""
