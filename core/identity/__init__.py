"""Who is calling: roles, API keys and sign-ins."""
