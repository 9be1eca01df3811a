import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from intentrouter_otel import Telemetry


class Sdk:
    """The real SDK, exporting to memory."""

    def __init__(self):
        self.exporter = InMemorySpanExporter()
        self.reader = InMemoryMetricReader()
        self.tracers = TracerProvider()
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader])
        self.tracer = self.tracers.get_tracer("host")

    def plugin(self):
        return Telemetry(self.tracers, self.meters)

    def spans(self):
        return self.exporter.get_finished_spans()

    def span(self, name):
        (found,) = (span for span in self.spans() if span.name == name)
        return found

    def tree(self, parent=None, depth=0):
        """One indented line for each span that descends from a root, with its error if any."""
        lines = []
        for span in sorted(self.spans(), key=lambda span: span.start_time):
            if (span.parent and span.parent.span_id) == parent:
                error = span.attributes.get("error.type")
                lines.append("  " * depth + span.name + (f" !{error}" if error else ""))
                lines += self.tree(span.context.span_id, depth + 1)
        return lines

    def points(self, name):
        """A metric's points, by the values of their attributes in the order of the keys."""
        return {
            tuple(value for _, value in sorted(point.attributes.items())): point
            for resource in self.reader.get_metrics_data().resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in metric.data.data_points
        }

    def values(self, name):
        return {key: point.value for key, point in self.points(name).items() if point.value}

    def tokens(self, kind="input"):
        points = self.points("gen_ai.client.token.usage").values()
        return sum(each.sum for each in points if each.attributes["gen_ai.token.type"] == kind)


@pytest.fixture
def sdk(caplog):
    sdk = Sdk()
    yield sdk
    sdk.tracers.shutdown()
    sdk.meters.shutdown()
    # The SDK only logs a span that is ended twice, and the router an observer that raises.
    complaints = [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.name.startswith("opentelemetry") or record.name == "intentrouter"
    ]
    assert complaints == []


@pytest.fixture
def far():
    """The SDK of another machine."""
    sdk = Sdk()
    yield sdk
    sdk.tracers.shutdown()
    sdk.meters.shutdown()
