"""The tools that the conformance suite asks for, as far as an agent can give them."""

from dataclasses import dataclass

from intentrouter import Capability, ErrorInfo, Router, agent


@agent("test_simple_text", description="Answers with text.")
def simple_text(env):
    return "Some text."


@agent("test_error_handling", description="Always fails.")
def error_handling(env):
    return ErrorInfo("ALWAYS", "It failed, as asked.")


@agent("test_tool_with_progress", description="Reports its progress.")
def with_progress(env, context):
    for done in 0, 50, 100:
        context.publish({"progress": done, "total": 100})
    return "Done."


@dataclass
class address:  # the suite looks for this name in $defs
    street: str


@dataclass
class Person:
    address: address


@agent(
    Capability("json_schema_2020_12_tool", input=Person, forbid_extra=True),
    description="Has a nested schema.",
)
def with_schema(env):
    return "Done."


router = Router([with_schema, simple_text, error_handling, with_progress])
