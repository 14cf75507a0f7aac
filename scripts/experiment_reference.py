"""Prints docs/experiment.md, the reference of every experiment key, from the schema."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
)

ROOT = Path(__file__).resolve().parent.parent
SCHEMAS = ["proto/experiment.proto", "proto/gossip.proto", "proto/methods.proto"]

# The protobuf package has no type stubs.
type Message = Any
type Field = Any

FieldProto = descriptor_pb2.FieldDescriptorProto
TYPE_NAMES = {
    FieldProto.TYPE_INT64: "integer",
    FieldProto.TYPE_DOUBLE: "number",
    FieldProto.TYPE_BOOL: "boolean",
    FieldProto.TYPE_STRING: "text",
}
BOUNDS = {"min": "≥", "above": ">", "max": "≤", "below": "<"}

INTRODUCTION = """\
# The experiment file

<!-- Generated from proto/ by `make docs`. Edit the schema, not this page. -->

An experiment is one YAML file, and this page lists all its keys.

```yaml
rounds: 100
data:
  name: fashion-mnist
  partition: {kind: dirichlet, clients: 100, alpha: 0.5}
model:
  name: lenet
client:
  batch_size: 10
  optimizer: {kind: sgd, lr: 0.05}
federated:
  clients_per_round: 10
```

- A **choice** is a mapping of a `kind` and that kind's keys. A bare word is short for
  `{kind: word}`.
- A **pair** is one integer, or `[height, width]`.
- A **path** is relative to the experiment file.
- Where the default is blank, the description says what leaving the key out does.
- `--set client.optimizer.lr=0.1` overrides a key from the command line, and `fedflock check FILE`
  validates a file without training."""


def compile_schema() -> Message:
    """The descriptors of the schema and its imports, with their comments."""
    beside_python = Path(sys.executable).with_name("protoc")
    protoc = str(beside_python) if beside_python.exists() else "protoc"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "descriptors")
        flags = ["--include_source_info", "--include_imports", f"--descriptor_set_out={output}"]
        subprocess.run([protoc, "-I.", *flags, *SCHEMAS], cwd=ROOT, check=True)
        return descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes())


class Schema:
    """The experiment's messages, with each one's comment and each field's annotations."""

    def __init__(self) -> None:
        pool = descriptor_pool.DescriptorPool()
        files = {file.name: file for file in compile_schema().file}
        for file in files.values():
            pool.Add(file)
        self.root = pool.FindMessageTypeByName("fedflock.pb.Experiment")
        self._options_class = message_factory.GetMessageClass(
            pool.FindMessageTypeByName("google.protobuf.FieldOptions")
        )
        self.comments: dict[str, str] = {}
        for name in SCHEMAS:
            self._read_comments(files[name])

    def _read_comments(self, file: Message) -> None:
        self._comments_by_path = {
            tuple(location.path): " ".join(location.leading_comments.split())
            for location in file.source_code_info.location
        }
        for index, message in enumerate(file.message_type):
            self._name_comments(message, file.package, (file.MESSAGE_TYPE_FIELD_NUMBER, index))

    def _name_comments(self, message: Message, scope: str, path: tuple[int, ...]) -> None:
        name = f"{scope}.{message.name}"
        self.comments[name] = self._comments_by_path[path]
        for index, field in enumerate(message.field):
            field_path = (*path, message.FIELD_FIELD_NUMBER, index)
            self.comments[f"{name}.{field.name}"] = self._comments_by_path[field_path]
        for index, nested in enumerate(message.nested_type):
            if not nested.options.map_entry:
                self._name_comments(nested, name, (*path, message.NESTED_TYPE_FIELD_NUMBER, index))

    def annotations(self, field: Field) -> dict[str, Any]:
        """The options of schema.proto that the field sets."""
        # Only this pool's FieldOptions knows the extensions, so parse them again with it.
        options = self._options_class.FromString(field.GetOptions().SerializeToString())
        return {option.name: value for option, value in options.ListFields()}


def is_choice(message: Message) -> bool:
    return "kind" in message.oneofs_by_name


def is_map(field: Field) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


def number(value: float) -> str:
    if value == int(value) and abs(value) < 1e5:
        return str(int(value))
    if 1e-3 <= abs(value) < 1e5:
        return repr(value)
    mantissa, _, exponent = f"{value:e}".partition("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def link(text: str, heading: str) -> str:
    kept = "".join(c for c in heading.lower() if c.isalnum() or c in " _-")
    return f"[{text}](#{kept.replace(' ', '-')})"


def title(message: Message) -> str:
    """`ZooModel` becomes `Zoo model`."""
    words = "".join(f" {c}" if c.isupper() else c for c in message.name)
    return words.strip().capitalize()


class Page:
    """Renders a schema as Markdown, in blocks that blank lines separate."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        # Each section and choice, in reading order, with the keys that hold it.
        self.places: dict[Message, list[str]] = {schema.root: []}
        self._find_places(schema.root, "")

    def _find_places(self, message: Message, prefix: str) -> None:
        for field in message.fields:
            if field.message_type is None or is_map(field):
                continue
            if is_choice(message):
                self._find_places(field.message_type, prefix)
            else:
                self.places.setdefault(field.message_type, []).append(prefix + field.name)
                self._find_places(field.message_type, f"{prefix}{field.name}.")

    def blocks(self) -> Iterator[str]:
        yield INTRODUCTION
        yield "Contents: " + ", ".join(link(title(m), title(m)) for m in self.places) + "."
        for message, keys in self.places.items():
            yield f"## {title(message)}"
            where = " and ".join(f"`{key}`" for key in keys) if keys else "the top of the file"
            yield f"{self.schema.comments[message.full_name]} It goes at {where}.".strip()
            if is_choice(message):
                yield from self._choice(message)
            else:
                yield self._keys(message)

    def _choice(self, choice: Message) -> Iterator[str]:
        # Kinds that take the same keys share a table.
        sharing: dict[Message, list[str]] = {}
        for kind in choice.fields:
            if kind.message_type.fields:
                sharing.setdefault(kind.message_type, []).append(f"`{kind.name}`")
        headings = {keys: f"{title(choice)} {', '.join(kinds)}" for keys, kinds in sharing.items()}
        rows = []
        for kind in choice.fields:
            name = f"`{kind.name}`"
            if kind.message_type in headings:
                name = link(name, headings[kind.message_type])
            if self.schema.annotations(kind).get("default_kind"):
                name += " (default)"
            rows.append([name, self.schema.comments[kind.full_name]])
        yield table(["Kind", "Description"], rows)
        for keys, heading in headings.items():
            yield f"### {heading}"
            yield self._keys(keys)

    def _keys(self, message: Message) -> str:
        rows = []
        for field in message.fields:
            notes = self.schema.annotations(field)
            bounds = [
                f"{sign} {number(notes[key])}" for key, sign in BOUNDS.items() if key in notes
            ]
            cells = [self._type(field), self._default(field), ", ".join(bounds)]
            rows.append([f"`{field.name}`", *cells, self.schema.comments[field.full_name]])
        return table(["Key", "Type", "Default", "Bounds", "Description"], rows)

    def _type(self, field: Field) -> str:
        notes = self.schema.annotations(field)
        if field.enum_type is not None:
            return ", ".join(f"`{value.name}`" for value in field.enum_type.values)
        if is_map(field):
            return "mapping"
        plural = "s" if field.is_repeated else ""
        if field.message_type is not None:
            noun = "choice" if is_choice(field.message_type) else "section"
            name = link(noun + plural, title(field.message_type))
        else:
            name = ("path" if notes.get("path") else TYPE_NAMES[field.type]) + plural
        if field.is_repeated:
            name = "pair" if notes.get("pair") else f"list of {name}"
        return f"{name} or `{notes['word']}`" if "word" in notes else name

    def _default(self, field: Field) -> str:
        notes = self.schema.annotations(field)
        if notes.get("needed"):
            return "required"
        if field.message_type is not None and not notes.get("omissible"):
            kinds = field.message_type.fields
            return "".join(
                f"`{kind.name}`"
                for kind in kinds
                if self.schema.annotations(kind).get("default_kind")
            )
        if not field.has_default_value:
            return ""
        value = field.default_value
        if field.enum_type is not None:
            value = field.enum_type.values_by_number[value].name
        elif isinstance(value, bool):
            value = str(value).lower()
        elif not isinstance(value, str):
            value = number(value)
        return f"`{value}`"


if __name__ == "__main__":
    sys.stdout.buffer.write(("\n\n".join(Page(Schema()).blocks()) + "\n").encode())
