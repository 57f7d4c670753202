"""The policy: which calls pass, which wait for a person, and which are refused.

The hook imports this for every tool call, so whatever is slow to import is imported where it is needed.
"""
