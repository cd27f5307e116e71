"""The application under test: a library's chat service, which streams its answers and keeps sessions.

It is an ordinary FastAPI service that speaks OpenAI's Chat Completions chunks. A few rules stand in for the
model, and words for tokens, so the example needs no key.
"""

import json
import uuid

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

COPIES = {"Persuasion": 2, "Middlemarch": 0, "Kidnapped": 1}

application = FastAPI()
sessions = {}


class Turn(BaseModel):
    message: str
    session_id: str | None = None


def answer(said):
    """Returns the reply to the last message, and the tool calls that were made for it."""
    titles = [title for message in said for title in COPIES if title in message]
    if not titles:
        return "Which book do you mean?", []
    title = titles[-1]
    if "reserve" not in said[-1].lower():
        return f"Copies of {title} on the shelf: {COPIES[title]}.", [("find_book", title)]
    if not COPIES[title]:
        return f"{title} is out, so you are on the waiting list.", [("join_waiting_list", title)]
    return f"{title} is reserved for you until Friday.", [("reserve", title)]


def make_chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def generate_chunks(session_id):
    yield {"session_id": session_id, "model": "shelf-1", **make_chunk(role="assistant")}
    reply, calls = answer(sessions[session_id])
    for index, (name, title) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps({"title": title})}
        yield make_chunk(tool_calls=[{"index": index, "id": f"call_{index}", "function": function}])
    first, *rest = reply.split()
    for piece in [first, *(f" {word}" for word in rest)]:
        yield make_chunk(content=piece)
    heard = sum(len(message.split()) for message in sessions[session_id])
    yield {"usage": {"prompt_tokens": heard, "completion_tokens": 1 + len(rest)}, **make_chunk("stop")}


@application.post("/chat")
async def chat(turn: Turn):
    session_id = turn.session_id or str(uuid.uuid4())
    sessions.setdefault(session_id, []).append(turn.message)
    events = (f"data: {json.dumps(chunk)}\n\n" for chunk in generate_chunks(session_id))
    return StreamingResponse(events, media_type="text/event-stream")
