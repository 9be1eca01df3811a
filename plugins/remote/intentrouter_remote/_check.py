"""What `router.check()` lists for this plugin."""

from collections.abc import Iterator

from intentrouter import Problem, Router

from ._peers import PeerAgent, Scout
from ._process.agent import ProcessAgent


def problems(router: Router) -> Iterator[Problem]:
    peer_faults: dict[str, None] = {}  # a peer's proxies all have the same
    for name, agent in sorted(router.agents.items()):
        if isinstance(agent, ProcessAgent):
            for fault in agent._start_faults():
                yield Problem(kind="missing_child", message=f"Agent {name!r}: {fault}")
        elif isinstance(agent, PeerAgent | Scout) and agent.misconfiguration:
            peer_faults[agent.misconfiguration] = None
    for fault in peer_faults:
        yield Problem(kind="misconfigured_peer", message=f"A peer cannot be used: {fault}.")
