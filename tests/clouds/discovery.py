"""Google's own description of the Compute Engine API, as a judge of requests and replies."""

import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_TYPES = {"string": str, "boolean": bool, "integer": int, "number": (int, float), "object": dict, "array": list}


@cache
def document(api="compute"):
    folder = Path(find_spec("googleapiclient").origin).parent
    return json.loads((folder / f"discovery_cache/documents/{api}.v1.json").read_text())


@cache
def _methods():
    found = {}
    for resource in document()["resources"].values():
        for method in resource["methods"].values():
            path = method.get("flatPath", method["path"])
            found.setdefault((method["httpMethod"], path.count("/")), []).append((path.split("/"), method))
    return found


def method_for(verb, path):
    """Its description, and the values in its path."""
    words = path.split("/")
    for template, method in _methods().get((verb, len(words) - 1), ()):
        if all(part == word or part[0] == "{" for part, word in zip(template, words, strict=True)):
            return method, {part[1:-1]: word for part, word in zip(template, words, strict=True) if part[0] == "{"}
    raise LookupError(f"the API has no {verb} {path}")


def request_faults(method, parameters, body):
    known = method["parameters"]
    for name, value in parameters.items():
        if name not in known:
            yield f"{method['id']} has no parameter {name}"
        elif not re.fullmatch(known[name].get("pattern", ".*"), value):
            yield f"{name}={value} does not match {known[name]['pattern']}"
    if ("request" in method) != (body is not None):
        yield f"{method['id']} {'needs a' if body is None else 'takes no'} body"
    elif body is not None:
        yield from faults(method["request"], body, "request", method["id"])


def faults(schema, value, at, requested_by=None):
    schema = document()["schemas"][schema["$ref"]] if "$ref" in schema else schema
    if not isinstance(value, _TYPES.get(schema["type"], object)):
        yield f"{at} is no {schema['type']}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from faults(schema["items"], item, f"{at}[{index}]", requested_by)
    elif isinstance(value, dict):
        properties = schema.get("properties", {})
        for name, inner in properties.items():
            if requested_by in inner.get("annotations", {}).get("required", ()) and name not in value:
                yield f"{at}.{name} is required"
        for name, item in value.items():
            if inner := properties.get(name, schema.get("additionalProperties")):
                yield from faults(inner, item, f"{at}.{name}", requested_by)
            else:
                yield f"{at}.{name} is unknown"
    elif value not in schema.get("enum", (value,)):
        yield f"{at} cannot be {value}"
    elif isinstance(value, str) and not re.fullmatch(schema.get("pattern", ".*"), value, re.DOTALL):
        yield f"{at}={value} does not match {schema['pattern']}"
