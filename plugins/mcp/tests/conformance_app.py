"""The tools that the conformance suite asks for, as far as an agent can give them."""

from intentrouter import ErrorInfo, Router, agent


@agent("test_simple_text", description="Answers with text.")
def simple_text(env):
    return "Some text."


@agent("test_error_handling", description="Always fails.")
def error_handling(env):
    return ErrorInfo("ALWAYS", "It failed, as asked.")


router = Router([simple_text, error_handling])
