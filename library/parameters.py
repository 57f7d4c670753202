"""A gated function's parameters: what the person is shown, what an edit must fit, and what then runs.

An annotation such as `dict` or `Any` accepts anything, so an edit could turn `true` into the string
`"false"`, which Python treats as true. So wherever the annotations give no type, an edit must keep the type
of the original value.
"""

import dis
import inspect
import re
import string
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat
from typing import Annotated, Any, NamedTuple, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ..core import Refusal, schemas, values
from .json_values import adapter_for, adapter_of_type, from_json, to_json

Schema = dict[str, Any]
Path = tuple[str, ...]
"""An argument's name, and then the names of members within it."""
Arguments = Mapping[str, Any]

_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_UNIONS = ("anyOf", "oneOf")
_CONSTRAINING = frozenset({"type", "enum", "const", "allOf", "not"})
_DESCRIBING = ("title", "description")


# Contexts are recognised by name, so that no framework has to be imported.
_CONTEXTS = re.compile(
    r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime|RunnableConfig"
    r"|Injected(State|Store|ToolArg|ToolCallId))\b"
)
_FRAMEWORKS = ("pydantic_ai", "agents", "langchain", "langchain_core", "langgraph", "mcp", "fastmcp")
_MAX_ADDED_SCHEMA_BYTES = 8 * 1024


class ShownArguments(NamedTuple):
    """One call's arguments, as the person sees them."""

    arguments: dict[str, Any]
    adapters: tuple[TypeAdapter[Any], ...]
    """The type that each argument was shown as. An edit must keep that type."""


class Template(NamedTuple):
    """A text that is made from a call's arguments."""

    render: Callable[[Arguments], str]
    reads: set[str]
    """The parameters that it uses."""
    paths: list[Path]
    """The parts of shown arguments that it is known to depend on."""
    is_computed: bool = False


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
            if name in hide or name in bound or _is_context(self._resolve(each.annotation))
        ]
        self.shown = [name for name in every if name not in self.hidden]
        self._is_plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in every.values())
        self._names = list(every)
        self._schema_of = lru_cache(maxsize=32)(self._make_schema)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """`inspect` is slow, and is not needed for a call that gives every argument, in order."""
        names = self._names
        if self._is_plain and len(args) <= len(names) and list(kwargs) == names[len(args) :]:
            return dict(zip(names, args, strict=False)) | kwargs
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def _resolve(self, annotation: Any) -> Any:
        """Resolve annotations one by one, so that a name known only to type checkers spoils no other."""
        if annotation is inspect.Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        with suppress(NameError, TypeError, SyntaxError, AttributeError):
            return typing.get_type_hints(holder, names, names, include_extras=True)["it"]
        return annotation

    def _adapter(self, annotation: Any) -> TypeAdapter[Any] | None:
        resolved = self._resolve(annotation)
        return None if resolved is Any or isinstance(resolved, str) else adapter_for(resolved)

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any] | None]:
        """Made at the first call, when the names in the annotations have all been defined."""
        found: dict[str, TypeAdapter[Any] | None] = {}
        for name in self.shown:
            each = self.signature.parameters[name]
            kind = self._resolve(each.annotation)
            several = {each.VAR_POSITIONAL: tuple[kind, ...], each.VAR_KEYWORD: dict[str, kind]}
            found[name] = self._adapter(several.get(each.kind, kind))
        return found

    @cached_property
    def result(self) -> TypeAdapter[Any] | None:
        return self._adapter(self.signature.return_annotation)

    def show(self, arguments: Arguments) -> ShownArguments:
        found = {name: self._show_one(name, arguments[name]) for name in self.shown}
        return ShownArguments(
            {name: each[0] for name, each in found.items()}, tuple(each[1] for each in found.values())
        )

    def _show_one(self, name: str, value: Any) -> tuple[Any, TypeAdapter[Any]]:
        """Use the annotation, or the value's own type if the annotation would lose part of a subclass."""
        if annotated := self._adapters[name]:
            with suppress(ValueError):
                return to_json(annotated, value), annotated
        own = adapter_of_type(cast("Any", type(value)))
        try:
            return to_json(own, value), cast("TypeAdapter[Any]", own)
        except ValueError as error:
            raise Refusal(
                "INVALID_REQUEST",
                f"The argument `{name}` is {error}, so a person cannot be shown it. "
                "Annotate it with its full type, or name it in `hide`.",
            ) from None

    def edit_schema(self, shown: ShownArguments, fixed: Sequence[Path]) -> Schema:
        """Return the schema for edits. If narrowing makes it too large, `as_approved` checks the types."""
        schema = self._schema_of(shown.adapters)
        narrowed = _narrowed_schema(schema, shown.arguments, fixed)
        grown = len(values.encode(narrowed)) - len(values.encode(schema))
        return narrowed if grown <= _MAX_ADDED_SCHEMA_BYTES else schema

    def _make_schema(self, adapters: tuple[TypeAdapter[Any], ...]) -> Schema:
        """Every argument is required, so that none runs with a default that nobody saw."""
        bare: dict[str, Any] = {
            "type": "object",
            "properties": {name: {} for name in self.shown},
            "required": self.shown,
            "additionalProperties": False,
        }
        typed = [(name, "validation", each) for name, each in zip(self.shown, adapters, strict=True)]
        with suppress(PydanticUserError, Refusal):
            parts, shared = TypeAdapter.json_schemas(cast("Any", typed))
            properties = {name: part for (name, _), part in parts.items()}
            schemas.check_schema(whole := bare | {"properties": properties, **shared})
            return whole
        return bare

    def as_approved(self, arguments: Arguments, shown: ShownArguments, approved: Arguments) -> dict[str, Any]:
        """Return the arguments to run with. Raises ValueError with the reason if an edit does not fit.

        The caller's own objects are used, except those that were edited or have changed since they were
        shown.
        """
        result = dict(arguments)
        for name, adapter in zip(self.shown, shown.adapters, strict=True):
            if name not in approved:
                raise ValueError(f"`{name}` is not as it was approved.")
            with suppress(Refusal):
                if _are_equal(self._show_one(name, arguments[name])[0], approved[name]):
                    continue
            try:
                self._check_types(name, shown, approved[name])
                result[name] = from_json(adapter, approved[name])
            except ValidationError as error:
                raise ValueError(f"the edit of `{name}` does not fit: {error.errors()[0]['msg']}.") from None
            with suppress(Refusal):
                if member := _dropped_member(approved[name], self._show_one(name, result[name])[0]):
                    raise ValueError(f"the edit of `{name}` has `{member}`, which its type would leave out.")
        return result

    def _check_types(self, name: str, shown: ShownArguments, edit: Any) -> None:
        if _are_equal(edit, shown.arguments[name]):
            return
        schema = _narrowed_schema(self._schema_of(shown.adapters), {name: shown.arguments[name]}, ())
        try:
            problems = schemas.problems(schema | {"required": []}, {name: edit})
        except Refusal:
            raise ValueError(f"the edit of `{name}` is too large to check.") from None
        for problem in problems.values():
            raise ValueError(f"the edit of `{name}` does not fit: {problem}.")

    def template(self, role: str, given: str | Callable[..., Any], names: Collection[str]) -> Template:
        """Compile the message, key or scope. `names` are the parameters that it may use."""
        if not isinstance(given, str):
            render = partial(_required_text, role, self.adapt_callback(role, given))
            return Template(render, _parameters_used(given, self._names), [], is_computed=True)
        paths = _paths_in(given)
        for name, *_ in paths:
            if name not in names:
                what = (
                    "is hidden" if name in self.hidden else f"is not a parameter of {self._function.__name__}"
                )
                raise ValueError(
                    f"The {role} names {{{name}}}, which {what}. For a brace, write {{{{ or }}}}."
                )
        shown = [path for path in paths if path[0] in self.shown]
        return Template(given.format_map, {path[0] for path in paths}, shown)

    def adapt_callback(self, role: str, function: Callable[..., Any]) -> Callable[[Arguments], Any]:
        """A callback may take any of the arguments by name, or all of them as the gated function does."""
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
        bound = inspect.BoundArguments(self.signature, cast("Any", arguments))
        return function(*bound.args, **bound.kwargs)


def _required_text(role: str, function: Callable[[Arguments], object], arguments: Arguments) -> str:
    if (value := function(arguments)) is None or value == "":
        raise Refusal("INVALID_REQUEST", f"The function for the {role} returned nothing. Return a text.")
    return str(value)


def _parameters_used(function: Callable[..., Any], names: list[str]) -> set[str]:
    """Return which of `names` the callback really reads, as opposed to merely accepting."""
    if not inspect.isfunction(function):
        return set()
    loaded: set[object] = set()
    for instruction in dis.get_instructions(function):
        if instruction.opname.startswith("LOAD_"):
            operand: Any = instruction.argval
            loaded.update(cast("Any", operand) if isinstance(operand, tuple) else [operand])
    own = list(inspect.signature(function).parameters)
    by_place = dict(zip(names, own, strict=False)) if not set(own) <= set(names) else {}
    return {name for name in names if name in loaded or by_place.get(name, name) in loaded}


def _paths_in(template: str) -> list[Path]:
    found: list[Path] = []
    for _, name, spec, _ in string.Formatter().parse(template):
        if name is not None:
            found += [tuple(re.split(r"[.\[]", name.replace("]", ""))), *_paths_in(spec or "")]
    return found


def _are_equal(one: Any, other: Any) -> bool:
    """Compare as JSON, since in Python `1 == True`."""
    return values.encode(one) == values.encode(other) or values.digest(one) == values.digest(other)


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


def _narrowed_schema(schema: Schema, shown: Any, fixed: Sequence[Path]) -> Schema:
    """Add the types of `shown` wherever `schema` has none, and make the values at `fixed` constant."""
    definitions: Schema = schema.get("$defs", {})

    def narrow(part: Schema, value: Any, fixed: Sequence[Path]) -> Schema:
        members = cast("dict[str, Any]", value) if isinstance(value, dict) else {}
        # If a template reads anything but a named member, it may depend on the whole value.
        if any(not path or path[0] not in members for path in fixed):
            return {name: part[name] for name in _DESCRIBING if name in part} | {"const": value}
        if "$ref" in part:
            target = definitions[part["$ref"].rpartition("/")[2]]
            if (inner := narrow(target, value, fixed)) == target:
                return part
            return inner | {name: each for name, each in part.items() if name != "$ref"}
        for union in _UNIONS:
            if union in part:
                return part | {union: [narrow(each, value, fixed) for each in part[union]]}
        if _CONSTRAINING.isdisjoint(part):
            part = part | {"type": _TYPES.get(type(cast("object", value)), "null")}
        if part.get("type") == "object" and members:
            properties: Schema = dict(part.get("properties", {}))
            for name, member in members.items():
                its = _as_schema(properties.get(name, part.get("additionalProperties")))
                inner = narrow(its, member, [path[1:] for path in fixed if path[0] == name])
                if inner != its:
                    properties[name] = inner
            return part | {"properties": properties} if properties else part
        if part.get("type") == "array" and isinstance(value, list) and value:
            items = cast("list[Any]", value)
            own = chain(part.get("prefixItems", ()), repeat(part.get("items")))
            kinds = [narrow(_as_schema(its), item, ()) for its, item in zip(own, items, strict=False)]
            # Where the items differ, each place keeps its own type.
            is_alike = "prefixItems" not in part and all(kind == kinds[0] for kind in kinds)
            return part | ({"items": kinds[0]} if is_alike else {"prefixItems": kinds})
        return part

    return narrow(schema, shown, fixed)


def _as_schema(given: Any) -> Schema:
    return cast("Schema", given) if isinstance(given, dict) else {}


def _dropped_member(edit: Any, kept: Any) -> str | None:
    """Find a member of the edit that its type ignored, such as a misspelt field of a model."""
    inner: Any = ()
    if isinstance(edit, dict) and isinstance(kept, dict):
        given, left = cast("Schema", edit), cast("Schema", kept)
        if missing := [name for name in given if name not in left]:
            return missing[0]
        inner = ((given[name], left[name]) for name in given)
    elif isinstance(edit, list) and isinstance(kept, list):
        inner = zip(cast("list[Any]", edit), cast("list[Any]", kept), strict=False)
    return next(filter(None, (_dropped_member(*pair) for pair in inner)), None)
