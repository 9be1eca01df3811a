"""Finding misspelt keys in what pydantic has built, which it drops at any depth without a word."""

from collections.abc import Iterable, Mapping
from typing import Any

from . import hints
from .faults import Fault
from .misspellings import Misspellings

Rule = Mapping[str, Any]  # a node of a core schema
Part = tuple[Any, Any, Any]  # a key, the data there, and what was built from it

_MAPPINGS = (dict, Mapping)  # a dict is known sooner by its own class
_LEAVES = frozenset({str, int, float, bool, type(None)})
_LEAF_RULES = ("str", "int", "float", "bool", "any", "literal", "enum")


class _Record:
    """A model, a dataclass or a TypedDict, with the keys that pydantic reads for each field."""

    def __init__(self, rule: Rule) -> None:
        rule = _innermost(rule)
        fields = rule.get("fields", {})
        if isinstance(fields, list):
            fields = {field["name"]: field for field in fields}
        self._keys = {name: _read_keys(name, field) for name, field in fields.items()}
        self._required = {name for name, field in fields.items() if field.get("required")}
        self._written = {name: fields[name].get("serialization_alias") or name for name in fields}
        spellings = {
            spelling: keys[0]
            for name, keys in self._keys.items()
            for spelling in (name, self._written[name], *keys)
        }
        read = {key: name for name, keys in self._keys.items() for key in keys}
        self.nested_names = {
            key: name
            for key, name in ({name: name for name in fields} | read).items()
            if _innermost(fields[name])["type"] not in _LEAF_RULES
        }
        computed = rule.get("computed_fields") or ()
        written = [each.get("alias") or each["property_name"] for each in computed]
        self._misspellings = Misspellings(spellings, [*read, *written])

    def fits(self, built: Mapping[Any, Any]) -> bool:
        return self._required <= built.keys() <= self._keys.keys()

    def faults(self, data: Mapping[Any, Any], built: Any) -> list[Fault]:
        if not self._misspellings.may_be_in(data):
            return []
        return list(self._misspellings.faults(data, self._absent(data, built)))

    def nested(self, data: Mapping[Any, Any], built: Any) -> list[Part]:
        parts = []
        for key, name in self.nested_names.items():
            if type(item := data.get(key)) not in _LEAVES:
                part = built.get(name) if isinstance(built, dict) else getattr(built, name, None)
                parts.append((key, item, part))
        return parts

    def _absent(self, data: Mapping[Any, Any], built: Any) -> set[str]:
        # What was built knows better than the data, where a validator takes other keys too.
        given = built if isinstance(built, dict) else getattr(built, "model_fields_set", data)
        return {
            keys[0]
            for name, keys in self._keys.items()
            if name not in given
            and not any(key in data for key in keys)
            and not self._restates_default(name, data, built)
        }

    def _restates_default(self, name: str, data: Mapping[Any, Any], built: Any) -> bool:
        """A model may write a field under a key that it does not read. A default loses nothing."""
        from pydantic_core import to_jsonable_python  # pydantic is optional

        key = self._written[name]
        if key not in data or not hasattr(built, name):
            return False
        return bool(data[key] == to_jsonable_python(getattr(built, name), serialize_unknown=True))


def _innermost(rule: Rule) -> Rule:
    """Without the class, default or validators that are wrapped around it."""
    return _innermost(rule["schema"]) if "schema" in rule else rule


def _read_keys(name: str, field: Rule) -> list[str]:
    """An alias is a key, a path that starts with one, or a list of such paths."""
    alias = field.get("validation_alias") or name
    if isinstance(alias, str):
        return [alias]
    return [path[0] for path in alias] if isinstance(alias[0], list) else [alias[0]]


class PydanticKeys:
    """Walks the data beside what was built from it, which tells the member of each union."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._classes: dict[type, _Record] = {}
        self._typed_dicts: list[_Record] = []
        for rule in rules:
            if rule.get("type") == "typed-dict":
                self._typed_dicts.append(_Record(rule))
            elif rule.get("type") in ("model", "dataclass") and not rule.get("root_model"):
                self._classes[rule["cls"]] = _Record(rule)

    def faults(self, data: Any, built: Any) -> list[Fault]:
        if built is data:
            return []
        if (record := self._classes.get(type(built))) and isinstance(data, _MAPPINGS):
            found = record.faults(data, built)
            return found + self._below(record.nested(data, built)) if record.nested_names else found
        if isinstance(data, hints.ORDERED) and isinstance(built, hints.ORDERED):
            return self._below(zip(range(len(data)), data, built, strict=False))
        if isinstance(data, _MAPPINGS) and isinstance(built, _MAPPINGS):
            return self._in_mapping(data, built)
        if getattr(built, "__pydantic_root_model__", False):
            return self.faults(data, built.root)
        return []

    def _in_mapping(self, data: Mapping[Any, Any], built: Mapping[Any, Any]) -> list[Fault]:
        """A built TypedDict is a plain dict, so it is taken for each one that has such keys."""
        fitting = [each for each in self._typed_dicts if each.fits(built)]
        if not fitting or built.keys() == data.keys():
            pairs = zip(data.items(), built.values(), strict=False)
            return self._below((key, item, built.get(key, part)) for (key, item), part in pairs)
        own = dict.fromkeys(fault for each in fitting for fault in each.faults(data, built))
        return [*own, *self._below(fitting[0].nested(data, built))]

    def _below(self, parts: Iterable[Part]) -> list[Fault]:
        found: list[Fault] = []
        for key, data, built in parts:
            if type(data) not in _LEAVES:
                for keys, message in self.faults(data, built):
                    found.append(((key, *keys), message))
        return found
