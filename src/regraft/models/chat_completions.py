"""OpenAI, and every server that speaks its Chat Completions format."""

import time
from typing import Any

import httpx2
import openai
from pydantic import BaseModel, Field

from regraft.canonical import encodable
from regraft.errors import Outage
from regraft.models import failures, wire
from regraft.models.counts import OpenAICounts
from regraft.models.endpoint import Endpoint
from regraft.models.messages import Reply, Request
from regraft.models.profile import ModelProfile

_ENDINGS: dict[str | None, wire.Ending] = {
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
        endpoint = self.endpoint
        create = self._client.chat.completions.with_streaming_response.create
        deadline = time.monotonic() + self._profile.timeout_seconds
        try:
            with create(**self._body(request)) as response:
                completion = wire.read(endpoint, response.iter_bytes(), _Completion, deadline)
        except openai.APIStatusError as error:
            raise failures.from_status(endpoint, error.response) from None
        except openai.APIConnectionError as error:
            raise failures.from_transport(endpoint, error.__cause__ or error) from None
        except httpx2.RequestError as error:
            raise failures.from_transport(endpoint, error) from None
        choice = completion.choices[0]
        if choice.finish_reason in ("error", "abort"):
            raise Outage(f"{endpoint} failed part of the way through its reply.")
        message = choice.message
        ending = "refused" if message.refusal else _ENDINGS.get(choice.finish_reason, "complete")
        usage = completion.usage.usage() if completion.usage else None
        return wire.reply(message.content, ending, usage)

    def close(self) -> None:
        self._client.close()

    def _body(self, request: Request) -> dict[str, Any]:
        body = {
            "model": self.endpoint.model,
            "messages": [
                {"role": message.role, "content": encodable(message.text)}
                for message in request.messages
            ],
            self.endpoint.chat_cap: self._profile.max_output_tokens,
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


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: OpenAICounts | None = None
