"""Sends the feed's events as notices: to a webhook, to people through Apprise, and to a command."""
