"""Puts an approval in front of a call: ask, wait, claim, run, keep the lease, report."""
