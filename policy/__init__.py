"""The policy, which says which calls pass, which wait for a person, and which are refused.

Start reading at `judging.py`. The hook imports this package for every tool call, so anything that is slow to
import, even `pathlib`, is avoided or imported inside the function that needs it.
"""
