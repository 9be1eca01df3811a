"""The agent that each host runs in a child process."""

from intentrouter import agent


@agent("math.square", effects="none")
def square(env, context):
    context.publish("squaring")
    return env.payload["number"] ** 2
