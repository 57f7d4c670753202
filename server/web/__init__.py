"""What every HTTP surface shares, the inbox included: the middleware, errors and open requests."""
