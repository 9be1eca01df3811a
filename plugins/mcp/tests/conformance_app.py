"""The tools that the conformance suite asks for, as far as an agent can give them."""

from intentrouter import ErrorInfo, Router, agent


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


router = Router([simple_text, error_handling, with_progress])
