"""Settings files."""

from typing import Any

import yaml

from medengine.errors import InputError
from medengine.io.files import AnyPath, read_text

_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, since YAML 1.1 makes 8 of `010`, 90 of `1:30` and False of `no`."""

    yaml_implicit_resolvers = {
        start: [resolver for resolver in resolvers if resolver[0] in _KEPT_TAGS]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if key.tag not in ("tag:yaml.org,2002:str", "tag:yaml.org,2002:merge"):
                raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def read_config(path: AnyPath) -> dict[str, Any]:
    """The mapping in a YAML file. Values are text, None, lists or mappings; the settings give them types."""
    if not (text := read_text(path)).strip():
        raise InputError(f"{path}: is empty")
    try:
        settings = yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {' '.join(filter(None, [error.context, error.problem]))}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not YAML ({str(error).splitlines()[0]})") from None
    if not isinstance(settings, dict | None):
        raise InputError(f"{path}: must hold settings as `key: value`, one to a line")
    return settings or {}
