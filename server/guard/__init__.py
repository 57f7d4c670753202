"""`pausemesh guard`: the relay, wired to the policy, the store and the person."""
