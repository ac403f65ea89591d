"""OpenAI, and every server that speaks its Chat Completions format."""

import json
from typing import Any

import openai
from pydantic import BaseModel, Field

from regraft.canonical import encodable
from regraft.errors import Outage
from regraft.models import failures, wire
from regraft.models.counts import OpenAICounts
from regraft.models.endpoint import Endpoint
from regraft.models.messages import Ending, Reply, Request
from regraft.models.profile import ModelProfile

_ENDINGS: dict[str | None, Ending] = {
    "length": "cut_off",
    "model_length": "cut_off",
    "content_filter": "refused",
}


class ChatCompletions:
    def __init__(self, profile: ModelProfile, endpoint: Endpoint) -> None:
        self._profile = profile
        self.endpoint = endpoint
        self._client = openai.OpenAI(
            api_key=endpoint.key or wire.NO_KEY,
            base_url=endpoint.base_url,
            max_retries=0,
            timeout=wire.timeout(profile.timeout_seconds),
            http_client=openai.DefaultHttpxClient(**wire.http_options(endpoint)),
        )

    def complete(self, request: Request) -> Reply:
        call = self._client.chat.completions.with_streaming_response.create(**self._body(request))
        completion = wire.exchange(
            openai, call, self.endpoint, self._profile.timeout_seconds, _Completion
        )
        choice = completion.choices[0]
        if choice.finish_reason in ("error", "abort"):
            failures.check_credit(self.endpoint, json.dumps(choice.error))
            raise Outage(f"{self.endpoint} failed part of the way through its reply.")
        message = choice.message
        ending = "refused" if message.refusal else _ENDINGS.get(choice.finish_reason, "complete")
        usage = completion.usage.usage() if completion.usage else None
        return wire.reply(self.endpoint, request, message.content, ending, usage)

    def close(self) -> None:
        self._client.close()

    def _body(self, request: Request) -> dict[str, Any]:
        body = {
            "model": self.endpoint.model,
            "messages": [
                {"role": message.role, "content": encodable(message.text)}
                for message in request.messages
            ],
            self.endpoint.chat_cap: request.max_tokens or self._profile.max_output_tokens,
            "temperature": self._profile.temperature,
            "seed": request.seed,
        }
        return {name: value for name, value in body.items() if value is not None}


class _Message(BaseModel):
    content: str | list[wire.Block] | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    error: Any = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: OpenAICounts | None = None
