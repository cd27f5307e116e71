import base64

import pytest

from digline._util.secrets import scrub
from digline.core.calls import CallError
from tests.support.server import Reply, Server

SECRET = "tide-table-7781-qx"


def test_variables_are_read_at_each_call(app, target, case, monkeypatch):
    asking = target("${DIGLINE_APP}/ask", headers={"Authorization": "Bearer ${DIGLINE_KEY}"})
    with Server(lambda request: {"answer": "At ten."}) as other:
        for server, key, output in ((app, SECRET, "At nine."), (other, "another-key", "At ten.")):
            monkeypatch.setenv("DIGLINE_APP", server.url)
            monkeypatch.setenv("DIGLINE_KEY", f"{key}\n")
            assert asking(case).output == output
            assert server.requests[0].headers["Authorization"] == f"Bearer {key}"


@pytest.mark.parametrize(
    ("settings", "value", "words"),
    [
        ({"url": "${DIGLINE_V}"}, None, "`url` reads `DIGLINE_V`, which is not set"),
        ({"url": "${DIGLINE_V}"}, "127.0.0.1", "neither http:// nor https://"),
        ({"headers": {"X-Key": "${DIGLINE_V}"}}, "", "`X-Key` reads `DIGLINE_V`, which is empty"),
        ({"headers": {"X-Key": "${DIGLINE_V}"}}, f"{SECRET}\nX-More: 1", "`X-Key` comes to text with a line"),
    ],
)
def test_an_unusable_variable_stops_the_call_and_the_preflight(
    app, target, case, monkeypatch, settings, value, words
):
    if value is not None:
        monkeypatch.setenv("DIGLINE_V", value)
    for attempt in (lambda: target(**settings)(case), lambda: target(**settings).preflight([case])):
        with pytest.raises(CallError, match=words) as caught:
            attempt()
        assert caught.value.systemic
        assert SECRET not in str(caught.value)
    assert not app.requests


@pytest.mark.parametrize("padding", [0, 190])
@pytest.mark.parametrize(
    "headers",
    [{"X-Tenant": "${DIGLINE_KEY}"}, {"Authorization": f"Bearer {SECRET}"}, {"X-Api-Key": f"{SECRET}\n"}],
)
def test_an_echoed_secret_is_masked_even_where_the_excerpt_ends(ask, monkeypatch, headers, padding):
    monkeypatch.setenv("DIGLINE_KEY", f"{SECRET}\n")
    with pytest.raises(CallError, match=r"\[secret\]") as caught:
        ask(Reply(f"{'x' * padding}{SECRET} is unknown".encode(), 401), headers=headers)
    assert SECRET[:6] not in str(caught.value)


def test_the_answer_itself_is_judged_as_it_came(ask):
    response = ask({"answer": SECRET}, headers={"Authorization": SECRET, "X-Channel": "web-and-mobile"})
    assert response.output == SECRET
    assert scrub(f"{SECRET} web-and-mobile") == "[secret] web-and-mobile"


def test_a_password_in_the_url_is_sent_as_basic_auth_and_shown_nowhere(app, ask):
    url = app.url.replace("//", "//ann:open%20sesame@") + f"/ask?api_key={SECRET}"
    token = base64.b64encode(b"ann:open sesame").decode()
    with pytest.raises(CallError, match=rf"^{app.url}/ask answered 403.*`(\[secret\] ?){{3}}`"):
        ask(Reply(f"open sesame {token} {SECRET}".encode(), 403), url=url)
    assert app.requests[0].headers["Authorization"] == f"Basic {token}"
    assert app.requests[0].path == f"/ask?api_key={SECRET}"


def test_a_header_of_the_author_replaces_the_default_in_any_case(app, ask):
    ask({"answer": ""}, headers={"content-type": "application/vnd.ferry+json"})
    assert app.requests[0].headers.get_all("Content-Type") == ["application/vnd.ferry+json"]
