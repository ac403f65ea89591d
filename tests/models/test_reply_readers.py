"""Each wire format reads the same, whole or streamed."""

import json

import pytest

from regraft.models.messages import Usage
from regraft.models.replies import ChatReader, MessagesReader, ResponsesReader

COUNTS = {"input_tokens": 9, "output_tokens": 2}
BLOCKS = [{"type": "thinking", "text": "hm"}, {"type": "text", "text": "Half"}]
RESPONSE = {
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "Half"}]}],
    "incomplete_details": {"reason": "max_output_tokens"},
    "usage": COUNTS,
}
CUT_OFF = {
    ChatReader: (
        {"choices": [{"message": {"content": BLOCKS}, "finish_reason": "length"}], "usage": COUNTS},
        [
            {"choices": [{"delta": {"content": BLOCKS}}], "usage": COUNTS},
            {"choices": [{"delta": {}, "finish_reason": "length"}]},
        ],
    ),
    MessagesReader: (
        {"content": BLOCKS, "stop_reason": "max_tokens", "usage": COUNTS},
        [
            {"type": "message_start", "message": {"usage": COUNTS}},
            {"type": "content_block_start", "index": 0, "content_block": BLOCKS[0]},
            {"type": "content_block_delta", "index": 1, "delta": {"text": "Half"}},
            {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": COUNTS},
        ],
    ),
    ResponsesReader: (RESPONSE, [{"type": "response.incomplete", "response": RESPONSE}]),
}


@pytest.mark.parametrize("kind", CUT_OFF)
def test_a_reply_that_was_cut_off(kind):
    body, events = CUT_OFF[kind]
    whole, streamed = kind(), kind()
    assert whole.whole(json.dumps(body).encode())
    for event in events:
        assert streamed.usage() is None
        streamed.line(f"data: {json.dumps(event)}\n".encode())
    for reader in (whole, streamed):
        assert (reader.text, reader.ending(), reader.usage()) == (["Half"], "cut_off", Usage(9, 2))


@pytest.mark.parametrize("kind", CUT_OFF)
@pytest.mark.parametrize("usage", [{}, {"input_tokens": 9}, COUNTS | {"output_tokens": -1}])
def test_counts_that_are_missing_or_impossible_are_unknown(kind, usage):
    reader = kind()
    assert reader.whole(json.dumps(CUT_OFF[kind][0] | {"usage": usage}).encode())
    assert reader.usage() is None
