"""Recognises files that look like credentials, by their name or their content."""

import re

REASON = "It looks like a credential."

_NAMES = re.compile(
    r"""(^|/)(
        \.env([._-][^/]*)? | [^/]+\.env | \.envrc | \.dev\.vars
      | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [^/]+\.(key|p12|pfx|ppk|jks|keystore|kdbx|tfstate(\.backup)?)
      | [._]netrc | \.pgpass | \.pypirc | \.git-credentials | \.htpasswd | \.vault-token | \.s3cfg
      | \.?credentials\.(json|toml|ya?ml) | \.?secrets?\.(json|toml|ya?ml) | client_secret[^/]*\.json
      | application_default_credentials\.json | oauth_creds\.json | \.claude\.json
      | (\.codex|opencode|\.?composer)/auth\.json | \.(aws|cargo|gem)/credentials | \.aws/(sso|cli)/.+
      | \.kube/config | \.docker/config\.json | gh/hosts\.yml | \.?huggingface/token
      | \.(ssh|gnupg|azure)/.+
    )\Z""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# The other patterns are seldom needed, so a hook compiles them only then.
_TEMPLATES = r"(?i)[./_-](example|sample|template|dist)(\.env)?\Z"
# The key's body must follow, so code that only mentions the header is kept. JSON writes a newline as `\n`.
_PRIVATE_KEY = (
    rb"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\+[nr]){0,80}"
    rb"(?:Proc-Type:|Version:|Comment:|[A-Za-z0-9+/]{40})"
)
_AGE_KEY = rb"AGE-SECRET-KEY-1[0-9A-Z]{58}"
_REGISTRY_LOGIN = rb"(_auth|_authToken|_password|npmAuthToken)\s*[=:]\s*[\"']?[^$\s\"']"


def is_secret(path: str, content: bytes = b"") -> bool:
    if _NAMES.search(path) and not re.search(_TEMPLATES, path):
        return True
    if path.endswith((".npmrc", ".yarnrc.yml")) and re.search(_REGISTRY_LOGIN, content):
        return True
    return b"KEY" in content and any(re.search(each, content) for each in (_PRIVATE_KEY, _AGE_KEY))
