"""URL agents, on loopback servers."""

import threading
from base64 import b64encode

import pytest
from agent_helpers import actions, decide, expected_actions, generate, holds, serving
from helpers import journal

import retail_audit as ra
from retail_audit.core.policy import MOST_REPLY_BYTES
from retail_audit.policies.external.url import Address


@pytest.fixture
def server(short_waits):
    with serving() as started:
        yield started


def from_the_14th(server, trouble):
    server.respond = lambda request, handler: trouble(handler) if len(server.requests) >= 14 else decide(request)


def test_stock_days_run_side_by_side_and_stay_apart(cli, server):
    together = threading.Barrier(4, timeout=60)

    def respond(request, handler):
        if 2 <= request["id"] <= 5:
            together.wait()
        return decide(request)

    server.respond = respond
    generate(cli, server.url, "--retries", 0)
    assert actions("run") == expected_actions()
    assert len(server.requests) == 30


def drip(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\nX: ")
    while not handler.server.done.wait(0.05):
        handler.wfile.write(b"x")


def endless(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    while not handler.server.done.is_set():
        handler.wfile.write(b" " * 65536)


@pytest.mark.parametrize(
    ("trouble", "status", "tries", "phrase"),
    [
        (lambda handler: (503, "busy", {}), 1, 3, "After 3 tries"),
        (lambda handler: (429, "", {"Retry-After": 9999}), 1, 1, "a wait of 9,999 seconds"),
        (lambda handler: None, 1, 3, "failed at step 4"),
        (lambda handler: (200, '{"action": 1}', {"Content-Length": 99}), 1, 3, "failed at step 4"),
        (drip, 1, 1, "no answer within 2 seconds at step 4"),
        (lambda handler: {"error": "no model"}, 1, 1, "error at step 4: no model"),
        (lambda handler: (402, "", {}), 1, 1, "Top up"),
        (lambda handler: (401, "", {}), 2, 1, "credentials"),
        (lambda handler: (404, "\x1b[2J", {}), 2, 1, "404 (\\x1b[2J)"),
        (lambda handler: (307, "", {"Location": "/elsewhere"}), 2, 1, "redirects are not followed"),
        (lambda handler: (302, "", {"Location": "/elsewhere"}), 2, 1, "redirects are not followed"),
        (lambda handler: (200, "<html>", {}), 2, 1, 'answered "<html>"'),
        (lambda handler: {"side": "buy"}, 2, 1, 'no "action"'),
        (lambda handler: {"action": 1, "id": 1}, 2, 1, "request 14 with the id 1"),
        (lambda handler: (200, "", {"Content-Length": MOST_REPLY_BYTES + 1}), 2, 1, "over the limit of 4 MiB"),
        (endless, 2, 1, "over the limit of 4 MiB"),
    ],
)
def test_trouble_stops_the_run_unscored_and_a_resume_asks_nothing_twice(cli, server, trouble, status, tries, phrase):
    from_the_14th(server, trouble)
    assert phrase in generate(cli, server.url, "--batch-size", 1, "--retries", 2, "--timeout", 2, status=status)
    assert len(journal("run")) == 13
    server.respond = lambda request, handler: decide(request)
    assert "a change to the agent's code would go unnoticed" in generate(cli, server.url)
    assert actions("run") == expected_actions()
    assert len(server.requests) == 30 + tries


def test_passing_outages_cost_nothing(cli, server):
    def flaky(request, handler):
        is_first_try = server.requests.count(request) == 1
        return (500, "", {}) if is_first_try and request["id"] % 4 == 0 else decide(request)

    server.respond = flaky
    generate(cli, server.url, "--timeout", 1e300)
    assert actions("run") == expected_actions()
    assert len(server.requests) == 37


def test_answers_under_way_are_kept_when_another_fails(cli, server):
    server.respond = lambda request, handler: {"error": "no"} if request["id"] == 9 else decide(request)
    generate(cli, server.url, status=1)
    assert len(journal("run")) == len(server.requests) - 1


def test_a_wrong_address_can_be_corrected_in_place(cli, server):
    with serving() as gone:
        pass
    assert "Cannot reach" in generate(cli, gone.url, status=1)
    generate(cli, server.url)
    assert actions("run") == expected_actions()
    assert "holds a different run" in generate(cli, gone.url, status=2)


def test_a_loopback_address_skips_the_proxy(cli, server, monkeypatch):
    with serving() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        generate(cli, server.url)
    assert (len(server.requests), len(proxy.requests)) == (30, 0)


def test_which_hosts_are_local():
    """Addresses are only parsed here."""
    local = ["localhost", "LOCALHOST.", "a.localhost", "127.0.0.2", "127.1", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"]
    others = ["agent.example", "localhost.example", "192.0.2.1"]
    assert [host for host in local + others if Address(f"http://{host}/").is_local] == local


def test_credentials_reach_the_server_and_nothing_else(cli, server):
    def echo(request, handler):
        heard.add(said := f"{handler.path} {handler.headers['Authorization']}")
        return (400, said, {}) if len(server.requests) == 14 else {**decide(request), "memo": said}

    heard, server.respond = set(), echo
    token, basic = "a1b2c3d4e5f6a7b8c9d0", b64encode(b"me:p@ssword").decode()
    url = server.url.replace("//", "//me:p%40ssword@") + f"/{token}/go?token=hunter%2B2&style=bold"
    said = generate(cli, url, status=2) + cli("score", "run", "--report", "run/r.html").output
    assert heard == {f"/{token}/go?token=hunter%2B2&style=bold Basic {basic}"}
    for secret in ("ssword", "hunter", token, basic):
        assert secret not in said
        assert not holds("run", secret)
    assert ra.score("run").name.startswith(f"{server.url}/.../go [")
    assert "holds a different run" in generate(cli, url.replace("bold", "meek"), status=2)
    generate(cli, url.replace("hunter", "rotated").replace("ssword", "ssphrase"))
    assert actions("run") == expected_actions()


@pytest.mark.parametrize(
    "url",
    [
        "ftp://me:hunter2@x",
        "http://",
        "http://me:hunter2/x@x",
        "http://me:12/hunter2@x",
        "me:hunter2@x:80",
        "x?k=hunter2",
    ],
)
def test_a_bad_address_is_not_repeated(cli, url):
    errors = generate(cli, url, "--dry-run", status=2)
    assert "http" in errors
    assert "hunter2" not in errors
