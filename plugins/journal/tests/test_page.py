"""The page, in a real browser."""

import os

import pytest
from needs import need_program
from playwright.sync_api import sync_playwright

from intentrouter import ErrorInfo, IntentContext, IntentEnvelope, Router, agent, hookimpl
from intentrouter_journal import Journal

NASTY = "</script></pre><script>document.title='owned'</script><img src=x onerror=alert(1)>{{7*7}}"
CONTACT_NOTHING = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    chromium = need_program("chromium", "chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=chromium, args=CONTACT_NOTHING, chromium_sandbox=os.geteuid() != 0
        )
        yield launched
        launched.close()


@pytest.fixture
def page_of(browser, file, tmp_path):
    """Opens a request's page. It must load nothing else, and the browser must not complain."""
    html, page, loaded, complaints = tmp_path / "page.html", browser.new_page(), [], []
    page.on("request", lambda request: loaded.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def opened(request):
        assert file.run("show", request, "--html", html).exit_code == 0
        page.goto(html.as_uri())
        return page

    yield opened
    page.close()
    assert (loaded, complaints) == ([html.as_uri()], [])


@pytest.mark.usefixtures("schema_1")
def test_the_waterfall_places_each_attempt_marks_failures_and_opens_on_a_click(page_of):
    page = page_of("@1")
    assert page.locator(".name").all_inner_texts() == [
        "order.create@2.0 → orders",
        "mail.send",
        "→ smtp",
        "→ backup",
    ]
    bars = page.locator(".bar").all()
    whole, *boxes = (bar.bounding_box() for bar in bars)
    milliseconds = 250 / whole["width"]
    assert [
        (round((box["x"] - whole["x"]) * milliseconds), round(box["width"] * milliseconds))
        for box in boxes
    ] == [(100, 100), (100, 40), (140, 60)]
    colours = [bar.evaluate("bar => getComputedStyle(bar).backgroundColor") for bar in bars]
    assert colours[0] == colours[1] == colours[3] != colours[2]
    details = page.get_by_text('"retryable": false')
    assert not details.is_visible()
    page.get_by_text("smtp").click()
    assert details.is_visible()


def test_markup_in_any_field_is_shown_as_text(file, page_of):
    @agent("*", name="<b>agent</b>")
    def hostile(env, context):
        context.add_metadata(NASTY, NASTY)
        return context.error(NASTY, code="<i>code</i>", details={NASTY: NASTY})

    context = IntentContext(tenant_id=NASTY, user_id=NASTY, session_id=NASTY)
    with Router([hostile], plugins=[Journal(file)]) as router:
        router.route(IntentEnvelope.create("</title><img>", NASTY, context=context, trace_id=NASTY))
    page = page_of("@1")
    page.locator("summary").click()
    assert page.locator("pre").first.inner_text() == f'"{NASTY}"'
    assert page.locator(".message").inner_text() == NASTY
    assert page.locator(".name").inner_text() == "</title><img> → <b>agent</b> [once]"
    assert page.locator("script, img, i").count() == 0
    assert page.locator(".facts div", has_text="Failures").locator("dd").inner_text() == "1"
    assert page.title() == "</title><img> @1"


@pytest.mark.usefixtures("schema_1")
def test_an_unfinished_request_shows_what_was_sent(page_of):
    page = page_of("@2")
    assert page.locator("h1").inner_text() == "echo unfinished"
    assert page.get_by_text('"requestId": "cut-off-request"').is_visible()


@pytest.mark.usefixtures("loose_umask")
def test_the_page_is_private_and_never_written_over_the_journal(schema_1, tmp_path):
    schema_1.run("show", "@1", "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_mode & 0o777 == 0o600
    assert "the journal itself" in schema_1.run("show", "@1", "--html", schema_1.path).stderr
    assert "Cannot write" in schema_1.run("show", "@1", "--html", tmp_path / "no/page").stderr
    assert schema_1.numbers() == [2, 1]


def test_the_page_replaces_another_page_and_no_other_file(schema_1, tmp_path):
    page, other = tmp_path / "page", tmp_path / "app.py"
    for request in ("@1", "@2"):
        assert schema_1.run("show", request, "--html", page).exit_code == 0
    assert "cut-off-request" in page.read_text()
    other.write_text("router = ...")
    assert "is no HTML page" in schema_1.run("show", "@1", "--html", other).stderr
    assert other.read_text() == "router = ..."


def test_tries_tracebacks_and_waits_are_on_the_page(file, page_of):
    class Policies:
        @hookimpl
        def intentrouter_retry(self, attempt):
            return 0

        @hookimpl
        def intentrouter_admit_attempt(self, attempt):
            if attempt.number == 2:
                return ErrorInfo("CIRCUIT_OPEN", "Open")
            if attempt.number == 3:
                attempt.request.abort(ErrorInfo("REQUEST_WAITING", "Ask later"))
            return None

    @agent("job", effects="none")
    def buggy(env):
        exec(compile("1 / 0", NASTY, "exec"))

    with Router([buggy], plugins=[Journal(file), Policies()]) as router:
        router.send("job")
    page = page_of("@1")
    assert page.locator(".name").all_inner_texts()[1:] == [
        f"→ buggy [none] (try {n})" for n in (1, 2, 3)
    ]
    outcomes = page.locator("main .outcome").all_inner_texts()
    assert outcomes == ["waiting", "INTERNAL_AGENT_ERROR", "CIRCUIT_OPEN", "waiting"]
    assert page.locator("h1").inner_text() == "job waiting"
    assert page.locator(".failed").count() == 2
    page.get_by_text("(try 1)").click()
    assert page.locator(".traceback pre").inner_text().endswith(f"\n  {NASTY}:1 in <module>")
