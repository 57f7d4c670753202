"""An OpenID Connect provider: sign-on for people, and its access tokens for agents."""
