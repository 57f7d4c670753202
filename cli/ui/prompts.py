"""The prompts that `resume`, `approve` and `watch` share. Each is given the function that reads a line."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pydantic_core

from ...core import Continuation
from ...core.answers import answer_schema
from ...core.arguments import MISSING
from ...core.fields import Option, Shape, decimal_at, shape_of
from ...core.text import shorten, visible
from . import terminal
from .output import describe

ReadLine = Callable[[str], str]
"""Shows a prompt, and returns the line that was typed. It raises if there will be none."""

IS_AUTHORIZED = "Has the sign-in or payment at this URL been completed?"


def show_question(view: Continuation, arguments: dict[str, Any] | None = None) -> None:
    """Show it whole, with any edited `arguments` in place. Its choices and fields are left to the prompt."""
    if view.schema is not None and terminal.is_interactive() and _needs_no_json(shape_of(view.schema)):
        view = replace(view, schema=None)
    if view.action is not None and arguments is not None:
        # A patch was made for the arguments as asked, and would be shown in place of an edited content.
        losses = [each.copy() for each in view.losses or ()]
        for each in losses:
            each.pop("patch", None)
        view = replace(view, action={"name": view.action["name"], "arguments": arguments}, losses=losses)
    terminal.tell(describe(replace(view, choices=None)) + "\n")
    if view.losses and arguments is not None:
        terminal.tell("Those losses are for the arguments as asked. Yours may destroy something else.\n")


def ask_for_answer(view: Continuation, read: ReadLine) -> Any:
    """Ask for the answer to an input. A form is asked field by field, unless its answer is piped in."""
    shape = shape_of(answer_schema(view))
    if view.choices is not None:
        return pick(view.choices, read)
    if shape.control == "one":
        if about := " ".join(filter(None, [shape.title, shape.hint])):
            _tell(about)
        return pick([each.text for each in shape.options], read, [each.label for each in shape.options])
    if view.schema is not None and terminal.is_interactive():
        return _ask_for_field(shape, "", read, is_required=True)
    return _read_filled("Answer: " if view.schema is None else "Answer (JSON): ", read)


def pick(choices: list[str], read: ReadLine, labels: list[str] | None = None) -> str:
    """List the choices. Return the one that was picked, or else what was typed."""
    menu = _list_choices(choices, labels or choices)
    typed = _read_filled(f"Choose 1-{len(choices)}: " if menu else "Type one: ", read)
    return typed if typed in choices else menu.get(typed.strip(), typed.strip())


def ask_for_edit(arguments: dict[str, Any], schema: dict[str, Any] | None, read: ReadLine) -> dict[str, Any]:
    """Ask which argument to change and for its new value. Return all of the arguments."""
    names = list(arguments)
    if not names:
        return _read_object(read)
    name = names[0] if len(names) == 1 else None
    while name is None or name not in arguments:
        terminal.tell("Which argument do you want to change?")
        name = pick(names, read)
    is_text = isinstance(arguments[name], str)
    _tell(f"Type the whole new value of {name}{'' if is_text else ', as JSON'}.")
    while decimal := decimal_at(shape_of(schema or {}), [name], arguments[name]):
        try:
            return arguments | {name: decimal.digits(_read_filled("New value: ", read))}
        except ValueError as error:
            _tell(str(error))
    typed = _read_filled("New value: ", read)
    return arguments | {name: typed if is_text else _json_or_text(typed)}


def _needs_no_json(shape: Shape) -> bool:
    return shape.control not in ("json", "array") and all(map(_needs_no_json, shape.members.values()))


def _read_object(read: ReadLine) -> dict[str, Any]:
    while type(typed := _json_or_text(_read_filled("Arguments (JSON): ", read))) is not dict:
        terminal.tell("The arguments must be a JSON object, in { and }.")
    return typed  # pyright: ignore[reportUnknownVariableType]


def _ask_for_field(shape: Shape, name: str, read: ReadLine, *, is_required: bool) -> Any:
    """Return `MISSING` for a field that is left out. The store checks the whole answer against its schema."""
    if shape.control == "object" and is_required:
        if about := " ".join(filter(None, ["" if name else shape.title, shape.hint])):
            _tell(about)
        fields = {
            key: _ask_for_field(
                each,
                " / ".join(filter(None, [name, each.title or key])),
                read,
                is_required=key in shape.required,
            )
            for key, each in shape.members.items()
        }
        return {key: value for key, value in fields.items() if value is not MISSING}
    # A stray Enter must not give the whole answer.
    if_empty = MISSING if not name else shape.default
    if if_empty is MISSING and name and is_required and shape.nullable:
        if_empty = None
    remark = "" if is_required else "(optional)"
    if if_empty is not MISSING:
        remark = f"(Enter gives {shorten(Option(if_empty).text, 200)})"
    if heading := " ".join(filter(None, [name or shape.title, remark])):
        _tell(heading)
    if shape.hint and shape.control != "object":
        _tell(f"  {shape.hint}")
    if shape.control == "object":
        is_wanted = read("Fill it in? [y/N] ").strip().lower() in ("y", "yes")
        return _ask_for_field(shape, name, read, is_required=True) if is_wanted else if_empty
    menu = _list_choices([each.text for each in shape.options], [each.label for each in shape.options])
    prompt = {
        "one": f"Choose 1-{len(menu)}: " if menu else "Type one: ",
        "many": "Choose any, with commas between, or [] for none: ",
        "number": "Number: ",
        "array": "List (JSON): ",
        "json": "Value (JSON): ",
    }.get(shape.control, "Answer: ")
    while typed := read(prompt) if if_empty is not MISSING or not is_required else _read_filled(prompt, read):
        try:
            return _value_of(shape, typed, menu)
        except ValueError as error:
            _tell(str(error))
    return if_empty


def _value_of(shape: Shape, typed: str, menu: dict[str, str]) -> Any:
    def option(word: str) -> Any:
        text = menu.get(word.strip(), word.strip())
        named = (each for each in shape.options if text == each.text or text.lower() == each.label.lower())
        return next(named, Option(text)).value

    if shape.control == "one":
        return option(typed)
    # JSON can still give what else the field takes: null, or a text in quotes.
    if shape.control == "number" and typed.strip() != "null" and not typed.startswith('"'):
        return shape.number(typed)
    if shape.control == "many" and not typed.startswith("["):
        return [option(each) for each in typed.split(",")]
    return typed if shape.control in ("text", "line") else _json_or_text(typed)


def _list_choices(choices: list[str], labels: list[str]) -> dict[str, str]:
    """Print the choices, and return them by the numbers that they were given, if any."""
    # If a choice is itself a number, a typed number could mean two things.
    numbered = not any(choice.strip().isdigit() for choice in choices)
    for number, label in enumerate(labels, 1):
        _tell(f"  {f'{number})' if numbered else '-'} {label}")
    return {str(number): choice for number, choice in enumerate(choices, 1) if numbered}


def _read_filled(prompt: str, read: ReadLine) -> str:
    """An answer is final, so a stray Enter does not count as one."""
    while not (typed := read(prompt)):
        pass
    return typed


def _json_or_text(typed: str) -> Any:
    try:
        return pydantic_core.from_json(typed, allow_inf_nan=False)
    except (ValueError, TypeError):
        return typed


def _tell(text: str) -> None:
    terminal.tell(visible(text, one_line=True))
