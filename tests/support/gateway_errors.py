"""Error replies in the shapes of Gemini and OpenRouter, for the tests of both targets and providers."""

from tests.support.server import Reply


def gemini_429(message="You exceeded your current quota.", *, delay=None, quota="GenerateContentInputTokens"):
    details = [{"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]}]
    details += [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}] if delay else []
    error = {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}
    return Reply([{"error": error}], 429)


def inside_200(code, message="Provider returned error"):
    return Reply({"error": {"code": code, "message": message}, "user_id": "u1"})


_MODERATION = {"reasons": ["harassment"], "flagged_input": "When does…", "provider_name": "OpenAI"}
FLAGGED = Reply({"error": {"code": 403, "message": "Refused", "metadata": _MODERATION}}, 403)

PASSING = {
    **{str(status): Reply(status=status) for status in (520, 522, 524)},
    "advised": Reply(status=400, headers={"x-should-retry": "true"}),
    "exhausted": gemini_429("Resource has been exhausted (e.g. check quota)."),
    "no delay": gemini_429(delay="0s"),
}
"""Each is retried after the usual backoff."""

LASTING = {
    "advised": (Reply(status=503, headers={"x-should-retry": "false"}), "answered 503", False),
    "daily": (gemini_429(delay="20s", quota="GenerateRequestsPerDayPerProject"), "quota is used up", True),
    "long delay": (gemini_429(delay="900s"), "a wait of 900 s", True),
    "flagged": (FLAGGED, "A content filter refused this input", False),
    "forbidden": (Reply({"error": {"code": 403, "message": "No"}}, 403), "Check the credentials", True),
}
"""None is retried. Each comes with words of its error, and whether that is systemic."""
