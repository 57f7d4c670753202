"""`choices` as people and models write them: plain texts, numbers, or objects with a description."""

from typing import Any, cast

from .errors import Refusal

_VALUE = ("value", "const", "id")
_TITLE = ("label", "title", "name", "text")


def read(request: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a pause, without blank choices. Those that are more than texts become a `schema`."""
    if not isinstance(given := request.get("choices"), list):
        return request
    if _are_clean(cast("list[Any]", given)):
        return request
    options = [option for option in map(_option, cast("list[Any]", given)) if str(option["const"]).strip()]
    if not options:
        raise Refusal("INVALID_REQUEST", "`choices` has nothing to choose. List some, or leave it out.")
    values = [option["const"] for option in options]
    if len(set(values)) < len(values):
        raise Refusal("INVALID_REQUEST", "`choices` holds the same choice twice. List each once.")
    are_texts = all(isinstance(value, str) for value in values)
    is_plain = are_texts and all(len(option) == 1 for option in options)
    # Beside a schema or an action they stay `choices`, so that the refusal names what the caller wrote.
    is_input = request.get("kind", "input") == "input" and not request.keys() & {"schema", "action", "url"}
    if is_plain or not is_input:
        return request | {"choices": list(map(str, values))}
    rest = {name: value for name, value in request.items() if name != "choices"}
    return rest | {"schema": {"type": "string", "oneOf": options} if are_texts else {"oneOf": options}}


def _are_clean(given: list[Any]) -> bool:
    """The usual case, which is ten times as quick."""
    return all(type(each) is str and each.strip() for each in given) and 0 < len(set(given)) == len(given)


def _option(choice: Any) -> dict[str, Any]:
    parts = cast("dict[str, Any]", choice) if isinstance(choice, dict) else {"value": choice}
    title = next((parts[name] for name in _TITLE if parts.get(name) not in (None, "")), None)
    blank = "" if "" in parts.values() else None
    value = next((parts[name] for name in (*_VALUE, *_TITLE) if parts.get(name) not in (None, "")), blank)
    if not isinstance(value, str | int | float):
        raise Refusal(
            "INVALID_REQUEST", 'Each of `choices` is a text, or as in {"label": "Tea", "description": "hot"}.'
        )
    words = {"title": None if title == value else title, "description": parts.get("description")}
    return {"const": value} | {name: str(text) for name, text in words.items() if text}
