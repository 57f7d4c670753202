"""What providers' claims say of a person. Each spells it in its own way."""

from typing import Any, cast

from .provider import Claims

_GOOGLE = "https://accounts.google.com"


def subject(issuer: str, claims: Claims) -> str:
    return f"{issuer.rstrip('/')} {claims['sub']!a}"


def verified_address(claims: Claims) -> str | None:
    address = claims.get("email")
    if not isinstance(address, str) or "@" not in address or not address.isprintable():
        return None
    # A private Google account keeps its verified address after its holder has left the company.
    if claims.get("iss") == _GOOGLE and not (claims.get("hd") or address.lower().endswith("@gmail.com")):
        return None
    # Entra has `xms_edov` in its place, and some providers write a string.
    verified = claims.get("email_verified", claims.get("xms_edov"))
    return address if verified is True or verified in ("true", "1") else None


def groups(claims: Claims, name: str) -> list[str]:
    """Auth0's names hold dots, while Keycloak nests its roles, and writes groups as paths."""
    found: Any = claims
    for part in [name] if name in claims else name.split("."):
        found = cast("Claims", found).get(part) if isinstance(found, dict) else None
    listed = cast("list[Any]", found) if isinstance(found, list) else [found]
    names = [each for each in listed if isinstance(each, str) and each.isprintable()]
    return list(dict.fromkeys([*names, *(each[1:] for each in names if each.startswith("/"))]))


def client(claims: Claims) -> str | None:
    named = (claims.get(name) for name in ("client_id", "azp", "cid", "appid"))
    return next((each for each in named if isinstance(each, str) and each.isprintable()), None)


def is_access_token(header: Claims, claims: Claims) -> bool:
    """An ID token has the same signature, and whoever registers a client may choose its audience."""
    if str(header.get("typ")).lower() in ("at+jwt", "application/at+jwt") or claims.get("typ") == "Bearer":
        return True
    is_for_a_sign_in = claims.keys() & {"nonce", "at_hash", "c_hash"} or claims.get("token_use") == "id"
    has_grant = claims.keys() & {"scope", "scp", "gty"} or ("roles" in claims and client(claims))
    return bool(has_grant and not is_for_a_sign_in)
