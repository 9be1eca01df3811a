"""A tool server's tools as agents."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ConfigError,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    ShutdownReason,
    WireError,
    wire,
)

from ._endpoint import Endpoint
from ._names import tools_by_intent
from ._payloads import sendable

if TYPE_CHECKING:
    from cattrs import Converter

    from ._connection import Connection

KIND = "mcp"


class ToolAgent(BaseAgent):
    is_proxy = True

    def __init__(
        self, definition: AgentDefinition, connection: "Connection", converter: "Converter | None"
    ) -> None:
        super().__init__(definition)
        self.connection = connection
        self._converter = converter

    def on_start(self) -> None:
        self.connection.hold()

    def on_stop(self, reason: ShutdownReason) -> None:
        self.connection.release()

    def _written(self, env: IntentEnvelope) -> object:
        """A sender's contract declares the values, such as a Decimal, that JSON has no type for."""
        contract = env.intent.contract
        if contract is None or contract.takes_nothing:
            return env.payload
        bare = IntentEnvelope.create(env.intent, env.payload)
        message = wire.dump_envelope(bare, converter=self._converter, input=contract.input)
        return json.loads(message)["payload"]

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        try:
            arguments = sendable(self._written(env), self._converter, exact=True)
            if not isinstance(arguments, dict):
                raise WireError("A tool takes an object of named arguments.")
        except WireError as error:
            return AgentResponse.failure(
                self.error(
                    f"The payload does not fit {self.definition.name!r}: {error}",
                    code=ErrorCode.VALIDATION_ERROR,
                    details={"errors": [{"path": error.path or "$", "message": error.reason}]},
                )
            )
        tool = self.definition.metadata.get("tool")
        answer = self.connection.call(env.intent.name, tool, arguments, self.context)
        return AgentResponse.failure(answer) if isinstance(answer, ErrorInfo) else answer


def mcp_agents(
    *,
    command: Sequence[str | os.PathLike[str]] | None = None,
    url: str | None = None,
    prefix: str = "mcp",
    tools: Sequence[str] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float | None = None,
    connect_timeout: float = 30,
    node_priority: int = 100,
    converter: "Converter | None" = None,
) -> list[BaseAgent]:
    """One agent for each tool of an MCP server. Its name and its intent are `<prefix>.<tool>`.

    Unless `tools` names them, the server is asked for its tools now, and then hung up on. Tools
    that it adds later are not picked up. The agents share one connection, open from the router's
    start to its close, which does not survive a fork. If it is lost, the next call opens another,
    but a call that may have run is never sent again.

    A payload must be a JSON object, at most 100 deep, or the call is a `VALIDATION_ERROR`. The
    server is told to cancel a call that times out or is cancelled. Its progress becomes events
    with `progress`, `total` and `message`, of which the newest 10,000 wait for a slow reader.

    White space, control characters, `@` and `*` in a tool's name become `_`, and a name that then
    clashes or is too long ends in a hash. `definition.metadata` has the original as `tool`, and its
    `input_schema`.

    :param command: A server on stdio, run in `cwd`. It gets `env`, and inherits only a few
        variables, such as `PATH`.
    :param url: A server on Streamable HTTP, but not the older `/sse`. Put secrets in `headers`,
        since URLs get logged. Only a 307 or 308 within the server is followed. An `https` URL
        uses `HTTPS_PROXY` or `ALL_PROXY`, and `SSL_CERT_FILE`. `HTTP_PROXY` is ignored.
    :param tools: The tools to take. They then have no descriptions or effects, and
        `intentrouter check` does not test the server.
    :param timeout: As in an `AgentDefinition`, and so is `node_priority`.
    :param connect_timeout: The seconds for the server to start and list its tools.
    :param converter: For payload types of your own.
    """
    from ._connection import Connection  # the SDK is slow to import
    from ._effects import effects_of
    from ._lost import Lost
    from ._session import log

    endpoint = Endpoint(
        prefix=prefix,
        command=command,
        env=env,
        cwd=cwd,
        url=url,
        headers=headers,
        connect_timeout=connect_timeout,
    )
    whole_server = AgentDefinition(
        prefix,
        [f"{prefix}.*@1.0"],
        kind=KIND,
        emits=[],
        timeout=timeout,
        node_priority=node_priority,
    )
    connection, listed = Connection(endpoint), {}
    if tools is None:
        try:
            listed = connection.discover()
        except Lost as lost:
            problem = f"MCP server {prefix!r} did not list its tools: {lost}."
            if not lost.is_outage:
                raise ConfigError(f"{problem} {endpoint.remedy}") from None
            log.warning("%s One agent serves all of '%s.*' instead.", problem, prefix)
            return [ToolAgent(whole_server, connection, converter)]
    elif not isinstance(tools, list | tuple) or not all(isinstance(one, str) for one in tools):
        raise TypeError('tools must be a list of names, as in ["search"].')

    agents: list[BaseAgent] = []
    for intent, name in tools_by_intent(prefix, tools or listed).items():
        definition = attrs.evolve(
            whole_server, name=intent, capabilities=[intent], metadata={"tool": name}
        )
        if tool := listed.get(name):
            metadata = {"tool": name, "input_schema": tool.input_schema}
            definition = attrs.evolve(
                definition,
                capabilities=[Capability(intent, effects=effects_of(tool.annotations))],
                description=tool.description or "",
                metadata=metadata,
            )
        agents.append(ToolAgent(definition, connection, converter))
    return agents
