"""An agent whose types write otherwise than they read."""

import pydantic

from intentrouter import Capability, Router, agent


class Query(pydantic.BaseModel):
    page_size: int = pydantic.Field(10, validation_alias="pageSize")


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@agent(
    Capability("query", input=Query, output=Query),
    Capability("login", input=Login, output=Login),
    Capability("tally", output=dict[int, set[str]]),
    Capability("inspect", input=Query, output=dict),
)
def shop(env):
    if env.intent == "inspect":
        return {"set": list(env.payload.model_fields_set), "headers": list(env.metadata.headers)}
    return {1: {"one"}} if env.intent == "tally" else env.payload


@agent("echo")
def echo(env):
    return env.payload


@agent("relay")
def relay(env, context):
    return context.emit_intent("tally").unwrap()


def router():
    return Router([shop])
