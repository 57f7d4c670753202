"""A function's parameters: which of them a person is shown, as what, and the templates that name them."""

import inspect
import re
import string
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ...core import Refusal, schemas, values
from .json_values import adapter_for, adapter_of_type, from_json, to_json

Arguments = Mapping[str, Any]

# By name, so that no framework has to be imported to be recognised.
_CONTEXTS = re.compile(
    r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig"
    r"|Injected(State|Store|ToolArg|ToolCallId))\b"
)
_FRAMEWORKS = ("pydantic_ai", "agents", "langchain", "langchain_core", "langgraph", "mcp", "fastmcp")


class Parameters:
    def __init__(self, function: Callable[..., Any], hide: Collection[str]) -> None:
        self._function = function
        self.signature = inspect.signature(function)
        every = self.signature.parameters
        if unknown := [name for name in hide if name not in every]:
            raise ValueError(f"`hide` names {unknown[0]!r}, which is not a parameter of {function.__name__}.")
        bound = [name for name in list(every)[:1] if name in ("self", "cls")]
        self.hidden = [
            name
            for name, each in every.items()
            if name in hide or name in bound or _is_context(self._resolved(each.annotation))
        ]
        self.shown = [name for name in every if name not in self.hidden]
        self._is_plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in every.values())
        self._names = list(every)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """`inspect` is slow, and is not needed for a call that gives every argument, in order."""
        names = self._names
        if self._is_plain and len(args) <= len(names) and list(kwargs) == names[len(args) :]:
            return dict(zip(names, args, strict=False)) | kwargs
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def _resolved(self, annotation: Any) -> Any:
        """One at a time, so that a name that exists only for a type checker spoils no other."""
        if annotation is inspect.Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        with suppress(NameError, TypeError, SyntaxError, AttributeError):
            return typing.get_type_hints(holder, names, names, include_extras=True)["it"]
        return annotation

    def _adapter(self, annotation: Any) -> TypeAdapter[Any] | None:
        resolved = self._resolved(annotation)
        return None if resolved is Any or isinstance(resolved, str) else adapter_for(resolved)

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any] | None]:
        """Made at the first call, when the names in the annotations have all been defined."""
        found: dict[str, TypeAdapter[Any] | None] = {}
        for name in self.shown:
            each = self.signature.parameters[name]
            kind = self._resolved(each.annotation)
            several = {each.VAR_POSITIONAL: tuple[kind, ...], each.VAR_KEYWORD: dict[str, kind]}
            found[name] = self._adapter(several.get(each.kind, kind))
        return found

    @cached_property
    def result(self) -> TypeAdapter[Any]:
        return self._adapter(self.signature.return_annotation) or values.adapter(typing.cast("Any", Any))

    @cached_property
    def schema(self) -> dict[str, Any]:
        """What an edit must fit. It names every argument, so that none runs with a value that nobody saw."""
        bare: dict[str, Any] = {
            "type": "object",
            "properties": {name: {} for name in self.shown},
            "required": self.shown,
            "additionalProperties": False,
        }
        typed = [(name, "validation", each) for name, each in self._adapters.items() if each]
        with suppress(PydanticUserError, Refusal):
            parts, shared = TypeAdapter.json_schemas(typing.cast("Any", typed))
            properties = bare["properties"] | {name: part for (name, _), part in parts.items()}
            schemas.check_schema(whole := bare | {"properties": properties, **shared})
            return whole
        return bare

    def to_json(self, arguments: Arguments) -> dict[str, Any]:
        return {name: self._shown(name, arguments[name]) for name in self.shown}

    def _shown(self, name: str, value: Any) -> Any:
        with suppress(ValueError):
            return to_json(self._adapters[name], value)
        try:
            return to_json(adapter_of_type(typing.cast("Any", type(value))), value)
        except ValueError as error:
            raise Refusal(
                "INVALID_REQUEST",
                f"The argument `{name}` is {error}, so a person cannot be shown it. "
                "Annotate it with its full type, or name it in `hide`.",
            ) from None

    def as_approved(self, arguments: Arguments, approved: Arguments) -> dict[str, Any]:
        """The caller's own objects, but for those that were edited, or have changed since they were shown.

        Raises ValueError, which says why.
        """
        result = dict(arguments)
        for name in self.shown:
            with suppress(Refusal, KeyError):
                now, then = self._shown(name, arguments[name]), approved[name]
                if values.encode(now) == values.encode(then) or values.digest(now) == values.digest(then):
                    continue
            adapter = self._adapters[name] or adapter_of_type(typing.cast("Any", type(arguments[name])))
            is_open = self._adapters[name] is None and isinstance(arguments[name], int | float | None)
            if name not in approved or adapter is None:
                raise ValueError(f"`{name}` is not as it was approved.")
            try:
                result[name] = approved[name] if is_open else from_json(adapter, approved[name])
            except ValidationError as error:
                raise ValueError(f"the edit of `{name}` does not fit: {error.errors()[0]['msg']}.") from None
        return result

    def template(
        self, role: str, given: str | Callable[..., Any], names: Collection[str]
    ) -> Callable[[Arguments], str]:
        """`names` are the parameters that it may name."""
        if not isinstance(given, str):
            function = self.calling(role, given)
            return lambda arguments: _text(role, function(arguments))
        for name in _named_in(given):
            if name not in names:
                what = (
                    "is hidden" if name in self.hidden else f"is not a parameter of {self._function.__name__}"
                )
                raise ValueError(
                    f"The {role} names {{{name}}}, which {what}. For a brace, write {{{{ or }}}}."
                )
        return given.format_map

    def calling(self, role: str, function: Callable[..., Any]) -> Callable[[Arguments], Any]:
        """It may take any of the arguments by name, or all of them as the gated function does."""
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"`{role}` must be a plain function, not an async one.")
        own, every = inspect.signature(function), self.signature.parameters
        if all(
            n in every and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            for n, p in own.parameters.items()
        ):
            return lambda arguments: function(**{name: arguments[name] for name in own.parameters})
        if any(each.kind is each.VAR_KEYWORD for each in own.parameters.values()):
            with suppress(TypeError):
                own.bind(**dict.fromkeys(every))
                return lambda arguments: function(**arguments)
        try:
            self.call(own.bind, {name: {} for name in every})
        except TypeError:
            raise ValueError(f"`{role}` does not take the parameters of {self._function.__name__}.") from None
        return lambda arguments: self.call(function, arguments)

    def call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        bound = inspect.BoundArguments(self.signature, typing.cast("Any", arguments))
        return function(*bound.args, **bound.kwargs)


def _text(role: str, value: object) -> str:
    if value is None or value == "":
        raise Refusal("INVALID_REQUEST", f"The function for the {role} returned nothing. Return a text.")
    return str(value)


def _named_in(template: str) -> list[str]:
    found: list[str] = []
    for _, name, spec, _ in string.Formatter().parse(template):
        if name is not None:
            found += [re.split(r"[.\[]", name)[0], *_named_in(spec or "")]
    return found


def _is_context(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return bool(_CONTEXTS.search(annotation))
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    kind = origin or annotation
    for each in (kind if isinstance(kind, type) else type(kind)).__mro__:
        is_named = each.__name__ == "Context" or _CONTEXTS.search(each.__name__)
        if is_named and each.__module__.partition(".")[0] in _FRAMEWORKS:
            return True
    parts = (each for each in inner if not isinstance(each, str))  # A text in `Annotated` is a description.
    return (origin is Annotated or type(None) in inner) and any(map(_is_context, parts))
