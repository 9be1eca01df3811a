"""`intentrouter graph`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import click

from ..._matching.bindings import Binding
from ..._router.router import Router
from ..._values.conditions import in_words
from ..._values.intents import ANY, Pattern
from ..routers import RouterSource
from ..terminal import Output, json_option

# Mermaid reads a label as HTML and as Markdown, so all but the plainest ASCII becomes a code.
_MERMAID_MARKUP = re.compile(
    r"[^A-Za-z0-9._\x80-\U0010ffff-]|(?<![A-Za-z0-9])[_-]|_(?![A-Za-z0-9])|(?<=www)\."
)
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_NOT_ASCII = re.compile(r"[^\0-\x7f]")


class Node(NamedTuple):
    id: str
    kind: str
    name: str


class Edge(NamedTuple):
    source: str
    target: str
    kind: str
    when: str = ""  # its condition, in words


@click.command()
@click.option(
    "--format",
    "language",
    type=click.Choice(["mermaid", "dot"], case_sensitive=False),
    help="The diagram's language.  [default: mermaid]",
)
@json_option
@click.pass_obj
def graph(get_router: RouterSource, language: str | None, as_json: bool) -> None:
    """Draw the intents, agents and declared follow-ups.

    A solid arrow leads from an intent to an agent that serves it, and a dashed one from an agent
    to an intent that it emits. An arrow's label is its condition.

    --json prints {nodes: [{id, kind, name}], edges: [{source, target, kind}]}. A node's kind is
    "intent" or "agent", and an edge's is "serves" or "emits". An edge with a condition also has
    "when".
    """
    if as_json and language:
        raise click.UsageError("--json and --format both choose the output. Give one of them.")
    out = Output()
    nodes, edges = _wiring(get_router())
    if as_json:
        links = [{key: value for key, value in e._asdict().items() if value} for e in edges]
        out.json({"nodes": [n._asdict() for n in nodes], "edges": links})
        return
    draw, code = (_dot, "&#{};") if language == "dot" else (_mermaid, "#{};")
    diagram = "\n".join(draw(nodes, edges))
    if not out.is_unicode:
        diagram = _NOT_ASCII.sub(lambda char: code.format(ord(char[0])), diagram)
    out.write(diagram)


def _wiring(router: Router) -> tuple[list[Node], list[Edge]]:
    registrations = sorted(router._registry.registrations.items())
    agents = {name: Node(f"a{n}", "agent", name) for n, (name, _) in enumerate(registrations, 1)}
    intents: dict[Pattern, Node] = {}  # by pattern, since `a` and `a@1.0` are one intent

    def intent(pattern: Pattern, text: str) -> str:
        return intents.setdefault(pattern, Node(f"i{len(intents) + 1}", "intent", text)).id

    def serves(source: str, binding: Binding) -> Edge:
        return Edge(source, agents[binding.agent].id, "serves", in_words(binding.capability.when))

    edges = []
    for name, registration in registrations:
        for binding in registration.bindings:
            served = intent(binding.pattern, binding.capability.intent)
            edges.append(serves(served, binding))
        for text, pattern in zip(
            registration.definition.emits or (), registration.emits, strict=True
        ):
            emitted = intent(pattern, text)
            edges.append(Edge(agents[name].id, emitted, "emits"))
            edges += [serves(emitted, each) for each in _servers(router, pattern)]
    return [*intents.values(), *agents.values()], list(dict.fromkeys(edges))


def _servers(router: Router, emitted: Pattern) -> list[Binding]:
    """Prefixes count, or a cycle through one would not show. A bare `*` is a last resort."""
    bindings = list(router._table.overlapping(emitted))
    regular = [binding for binding in bindings if binding.pattern.name != ANY]
    may_be_needed = all(binding.conditions for binding in regular)
    return sorted(bindings if may_be_needed else regular, key=lambda binding: binding.agent)


def _mermaid(nodes: list[Node], edges: list[Edge]) -> Iterator[str]:
    yield "flowchart LR"
    for node in nodes:
        label = _mermaid_text(node.name)
        yield f'  {node.id}["{label}"]' if node.kind == "agent" else f'  {node.id}(["{label}"])'
    for edge in edges:
        arrow = "-.->" if edge.kind == "emits" else "-->"
        if edge.when:
            arrow += f'|"{" ".join(map(_mermaid_text, edge.when.split(" ")))}"|'
        yield f"  {edge.source} {arrow} {edge.target}"


def _mermaid_text(text: str) -> str:
    return _MERMAID_MARKUP.sub(lambda char: f"#{ord(char[0])};", text)


def _dot(nodes: list[Node], edges: list[Edge]) -> Iterator[str]:
    yield "digraph intentrouter {"
    yield "  rankdir=LR;"
    for node in nodes:
        label = node.name.translate(_DOT_ESCAPES)
        shape = "box" if node.kind == "agent" else "ellipse"
        yield f'  {node.id} [label="{label}", shape={shape}];'
    for edge in edges:
        style = " [style=dashed]" if edge.kind == "emits" else ""
        if edge.when:
            style = f' [label="{edge.when.translate(_DOT_ESCAPES)}"]'
        yield f"  {edge.source} -> {edge.target}{style};"
    yield "}"
