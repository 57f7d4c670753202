"""The inbox: the web pages where people answer, and a loopback server that shows them to the local user."""
