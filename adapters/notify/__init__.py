"""Notices: events of the feed, sent to a webhook, to people through Apprise, and to a command."""
