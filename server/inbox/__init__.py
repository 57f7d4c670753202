"""The inbox: the web pages where people answer, and how this machine's user reaches them."""
