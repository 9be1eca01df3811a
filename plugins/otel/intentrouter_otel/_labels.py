"""Names for metrics and spans, drawn from the definitions so that no caller can add to them."""

from intentrouter import AgentDefinition, ErrorCode, ErrorInfo, IntentRef

OTHER = "_OTHER"
PROVIDER = "gen_ai.provider.name"
_MAX_OWN_CODES = 100


class Labels:
    def __init__(self) -> None:
        self._providers: dict[str | None, str] = {}  # of every agent, by its name
        self._capabilities: set[str] = set()
        self._own_codes: set[str] = set()

    def learn(self, definition: AgentDefinition) -> None:
        self._providers[definition.name] = str(definition.metadata.get(PROVIDER, OTHER))
        self._capabilities.update(each.intent.partition("@")[0] for each in definition.capabilities)

    def agent(self, name: str) -> str:
        """A fallback chain can name anything, and each name is an attempt."""
        return name if name in self._providers else OTHER

    def provider(self, agent: str | None) -> str:
        return self._providers.get(agent, OTHER)

    def capability(self, intent: IntentRef) -> str:
        """The most specific declared name or pattern that covers the intent, without a version."""
        name = intent.name
        if name in self._capabilities:
            return name
        while name := name.rpartition(".")[0]:
            if f"{name}.*" in self._capabilities:
                return f"{name}.*"
        return "*" if "*" in self._capabilities else OTHER

    def error(self, error: ErrorInfo) -> str:
        if isinstance(error.code, ErrorCode):
            return error.code.value
        if len(self._own_codes) < _MAX_OWN_CODES:
            self._own_codes.add(error.code)
        return error.code if error.code in self._own_codes else OTHER
