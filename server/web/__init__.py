"""What the HTTP surfaces and the inbox share: the middleware, error responses and long requests."""
