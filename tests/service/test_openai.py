import http.client
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from factpatch.app.client import Client
from factpatch.app.schemas.endpoints import Endpoint
from factpatch.app.schemas.responses import ResponseRequest
from factpatch.models.lm import generation
from factpatch.models.probes.wordings import Wording
from factpatch.models.serving import completion
from factpatch.workers import batcher
from factpatch.workers.endpoints import connected
from tests.service.api import fact, ok
from tests.service.live import answering
from tests.service.servers import until
from tests.tiny import TEMPLATE, tiny_model

# The package warns that OpenAI itself has given up plain completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
FRANCE, JAPAN = fact("France")["prompt"], fact("Japan")["prompt"]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TOOL = {"type": "function", "function": {"name": "get_current_timestamp", "parameters": {"type": "object"}}}


@pytest.fixture(scope="module")
def client(sqlite_site):
    url, direct = f"{sqlite_site.api.base_url}/v1", openai.DefaultHttpxClient(trust_env=False)
    with (
        answering(sqlite_site),
        openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=direct) as made,
    ):
        yield made


@pytest.fixture(scope="module")
def name(sqlite_site, checkpoints):
    """A model that adds a BOS and has a chat template."""
    return sqlite_site.register(checkpoints / "chat")


def test_completions_have_choices_in_order_and_usage(client, name):
    reply = client.completions.create(model=name, prompt=[FRANCE, JAPAN], max_tokens=1, n=2, suffix=None)
    assert [(c.index, c.text) for c in reply.choices] == list(enumerate([" Paris"] * 2 + [" Tokyo"] * 2))
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == (f"{name}@0", 12, 16)
    assert client.models.retrieve(name).id == f"{name}@0"
    assert name in [model.id for model in client.models.list()]


def test_a_stream_adds_up_to_the_whole_reply(client, name):
    asked = {
        "model": name,
        "prompt": [FRANCE, JAPAN],
        "temperature": 2,
        "seed": 5,
        "logprobs": 2,
        "echo": True,
    }
    whole = client.completions.create(**asked)
    *chunks, last = client.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage, len({chunk.id for chunk in chunks})) == ([], whole.usage, 1)
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert "".join(part.text for part in parts) == choice.text
        assert [token for part in parts for token in part.logprobs.tokens] == choice.logprobs.tokens
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]
    assert whole.choices[0].text.startswith(FRANCE)
    assert client.completions.create(**asked | {"seed": 6}).choices[0].text != whole.choices[0].text


def test_chat_streams_and_scores_its_tokens(client, name):
    asked = {"model": name, "max_completion_tokens": 4, "logprobs": True, "top_logprobs": 3}
    [choice] = client.chat.completions.create(**asked, messages=QUESTION).choices
    first = choice.logprobs.content[0]
    assert (first.token.strip(), bytes(first.bytes).strip(), len(first.top_logprobs)) == (
        "Paris",
        b"Paris",
        3,
    )
    assert first.logprob == first.top_logprobs[0].logprob
    in_parts = [{"role": "user", "content": [{"type": "text", "text": QUESTION[0]["content"]}]}]
    with client.chat.completions.stream(**asked, messages=in_parts) as stream:
        list(stream)
        [streamed] = stream.current_completion_snapshot.choices
    assert (streamed.message.role, streamed.message.content) == ("assistant", choice.message.content)


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [TOOL], "stream": True, "stream_options": {"include_usage": True}},
        {"tools": [], "tool_choice": "none", "parallel_tool_calls": False, "stream": False},
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [TOOL]}}},
        {"store": True, "metadata": {"task": "title_generation", "files": None}, "top_k": -1},
        {"top_k": 0, "chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"},
    ],
)
def test_what_open_webui_and_others_add_to_a_chat_leaves_its_answer(sqlite_site, client, name, fields):
    bare = [{"role": "user", "content": "You can"}, {"role": "assistant", "content": "visit"}, *QUESTION]
    dressed = [
        bare[0] | {"name": "ada"},
        bare[1] | {"tool_calls": [], "reasoning_content": "Well"},
        *QUESTION,
    ]
    asked = {"model": name, "max_tokens": 6, "temperature": 2, "seed": 3}
    expected = client.chat.completions.create(**asked, messages=bare).choices[0].message.content
    reply = sqlite_site.api.post("/v1/chat/completions", json=asked | fields | {"messages": dressed})
    if fields.get("stream"):
        chunks = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
        assert "".join(each["delta"]["content"] for chunk in chunks for each in chunk["choices"]) == expected
    else:
        assert ok(reply)["choices"][0]["message"]["content"] == expected


def test_thinking_is_off_unless_a_request_turns_it_on(sqlite_site, checkpoints, client):
    folder = shutil.copytree(checkpoints / "chat", checkpoints / "thinker")
    (folder / "chat_template.jinja").write_text(TEMPLATE + "{% if enable_thinking %}The{% endif %}")
    asked = {"model": sqlite_site.register(folder), "messages": QUESTION, "max_tokens": 1}
    usual, thinking = (
        client.chat.completions.create(**asked, extra_body={"chat_template_kwargs": options}).usage
        for options in ({}, {"enable_thinking": True})
    )
    assert thinking.prompt_tokens == usual.prompt_tokens + 1


def test_a_response_is_the_chats_answer_and_can_be_sent_back(client, name):
    asked = {"model": name, "instructions": "You can", "max_output_tokens": 3, "metadata": {"a": "b"}}
    turns = [{"role": "system", "content": "You can"}, *QUESTION]
    chat = client.chat.completions.create(model=name, messages=turns, max_tokens=3)
    raw = client.responses.with_raw_response.create(**asked, input=QUESTION[0]["content"], store=True)
    first = Response.model_validate_json(raw.text)
    assert first.output_text == chat.choices[0].message.content and first.output_text.startswith("Paris")
    assert (first.model, first.metadata, first.usage.total_tokens) == (
        f"{name}@0",
        {"a": "b"},
        chat.usage.total_tokens,
    )
    assert (first.status, first.incomplete_details.reason) == ("incomplete", "max_output_tokens")

    then = "What is the capital of Japan?"
    parts = [{"type": "input_text", "text": then}]
    second = client.responses.create(
        **asked, input=[*QUESTION, *first.output, {"role": "user", "content": parts}], tools=[TOOL]
    )
    turns += [chat.choices[0].message, {"role": "user", "content": then}]
    chat = client.chat.completions.create(model=name, messages=turns, max_tokens=3)
    assert (second.output_text, second.usage.input_tokens) == (
        chat.choices[0].message.content,
        chat.usage.prompt_tokens,
    )


def test_our_own_client_gets_a_response(sqlite_site, client, name):
    with Client(str(sqlite_site.api.base_url)) as own:
        response = own.respond(ResponseRequest(model=name, input=QUESTION[0]["content"], stop="."))
    assert (response.status, response.output_text) == ("completed", "Paris")


def test_a_responses_events_add_up_to_it(client, name):
    asked = {"model": name, "input": QUESTION, "include": ["message.output_text.logprobs"], "top_logprobs": 2}
    whole = client.responses.create(**asked, max_output_tokens=3)
    events = list(client.responses.create(**asked, max_output_tokens=3, stream=True))
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *["output_text.delta"] * 3,
        *("output_text.done", "content_part.done", "output_item.done", "incomplete"),
    ]
    assert [event.sequence_number for event in events] == list(range(11))
    assert (
        "".join(event.delta for event in events[4:7]) == events[-1].response.output_text == whole.output_text
    )
    assert [len(token.top_logprobs) for token in whole.output[0].content[0].logprobs] == [2] * 3
    assert events[-1].response.usage == whole.usage
    with client.responses.stream(model=name, input=QUESTION, extra_body={"stop": "."}) as stream:
        ended = stream.get_final_response()
    assert (ended.status, ended.output_text) == ("completed", "Paris")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "send the whole conversation"),
        ({"background": True}, "none are kept"),
        ({"tool_choice": {"type": "function", "name": "f"}}, "cannot be made to call"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input_text"),
        ({"text": {"format": {"type": "json_object"}}}, "text.format.type"),
        ({"top_logprobs": 2}, "in `include`"),
        ({"input": "The " * 300, "stream": True}, "tokens"),
    ],
)
def test_a_response_that_cannot_be_given_is_refused(client, name, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.responses.create(**{"model": name, "input": "The"} | fields)


@torch.no_grad()
def test_a_harness_gets_the_log_likelihoods_of_plain_transformers(client, name):
    """As lm-evaluation-harness asks: token ids with `echo`, of which it sums all but the last."""
    model, tokenizer = tiny_model("llama", chat=True)
    rows = [tokenizer(f"{FRANCE} {city}", add_special_tokens=False).input_ids for city in ("Paris", "Zürich")]
    rows.append((rows[0] * 50)[:256])
    reply = client.completions.create(model=name, prompt=rows, max_tokens=1, logprobs=1, echo=True, seed=1234)
    greedy = []
    for row, choice in zip(rows, reply.choices, strict=True):
        ids, scores = torch.tensor(row), choice.logprobs
        expected = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
        assert scores.token_logprobs[0] is scores.top_logprobs[0] is None
        assert scores.token_logprobs[1:-1] == pytest.approx(expected.tolist(), abs=1e-4)
        pairs = zip(scores.token_logprobs[5:-1], scores.top_logprobs[5:-1], strict=True)
        greedy.append(all(own == max(top.values()) for own, top in pairs))
    assert greedy == [True, False, False]
    first = reply.choices[0]
    assert [
        first.text[at:].startswith(t)
        for at, t in zip(first.logprobs.text_offset, first.logprobs.tokens, strict=True)
    ] == [True] * 7


def test_a_prompt_can_be_scored_without_generating(client, name):
    [choice] = client.completions.create(
        model=name, prompt=FRANCE, max_tokens=0, echo=True, logprobs=0
    ).choices
    assert (choice.text, len(choice.logprobs.tokens)) == (FRANCE, 6)


def test_an_end_token_is_counted_and_scored_but_not_shown(client, name):
    reply = client.completions.create(model=name, prompt=FRANCE, logit_bias={"0": 100}, logprobs=0)
    [choice] = reply.choices
    assert (choice.text, choice.finish_reason, choice.logprobs.tokens) == ("", "stop", ["<|endoftext|>"])


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"suffix": "x"}, "suffix"),
        ({"best_of": 3}, "best_of"),
        ({"temperature": 3}, "temperature"),
        ({"prompt": [1, 10**6], "stream": True}, "no token 1000000"),
        ({"logit_bias": {"999999": 1}}, "no token 999999"),
        ({"prompt": [FRANCE] * 10, "logprobs": 1000, "max_tokens": 200}, "log-probabilities"),
        ({"messages": QUESTION, "tools": [TOOL], "tool_choice": "required"}, "cannot be made to call"),
        ({"messages": QUESTION, "tools": [TOOL], "tool_choice": TOOL}, "cannot be made to call"),
        ({"messages": [*QUESTION, {"role": "assistant", "content": "", "tool_calls": [TOOL]}]}, "call tools"),
        ({"messages": QUESTION, "extra_body": {"chat_template_kwargs": {"date_string": "x"}}}, "date_string"),
        ({"extra_body": {"top_k": -2}}, "top_k"),
        ({"messages": QUESTION, "response_format": {"type": "json_object"}}, "response_format"),
    ],
)
def test_what_is_not_supported_is_refused(client, name, fields, named):
    chat = "messages" in fields
    with pytest.raises(openai.BadRequestError, match=named):
        (client.chat if chat else client).completions.create(
            model=name, **fields if chat else {"prompt": "The"} | fields
        )


def test_requests_that_wait_together_run_as_one_batch_and_a_bad_one_fails_alone(
    sqlite_site, client, name, tickets, monkeypatch
):
    def ask(seed):
        try:
            prompt = [10**6] if seed == 0 else FRANCE
            return (
                client.completions.create(model=name, prompt=prompt, temperature=2, seed=seed).choices[0].text
            )
        except openai.BadRequestError:
            return None

    alone, batches, finish = list(map(ask, range(6))), [], batcher.finish
    monkeypatch.setattr(batcher, "finish", lambda lm, batch: batches.append(len(batch)) or finish(lm, batch))
    with ThreadPoolExecutor(6) as pool:
        with sqlite_site.serving(name):
            together = pool.map(ask, range(6))
            until(lambda: len(tickets) == 12)
        assert list(together) == alone
    assert (batches, alone[0]) == ([5], None)


def test_generation_stops_when_the_client_hangs_up(client, name, monkeypatch):
    heard, done, listen, finish = [], threading.Event(), batcher.Ticket._listen, batcher.finish

    def wait_for_hang_up(ticket, continuation):
        if heard:
            until(lambda: ticket.closed)
        heard.append(listen(ticket, continuation))
        return heard[-1]

    monkeypatch.setattr(batcher.Ticket, "_listen", wait_for_hang_up)
    monkeypatch.setattr(batcher, "finish", lambda *args: finish(*args) or done.set())
    with client.completions.create(model=name, prompt=FRANCE, max_tokens=200, stream=True) as stream:
        next(stream)
        until(lambda: heard)
    assert done.wait(60) and len(heard) == 2


@pytest.fixture
def tickets(monkeypatch):
    """The questions that have reached the worker."""
    reached, submit = [], batcher.Batcher.submit
    monkeypatch.setattr(batcher.Batcher, "submit", lambda *args: submit(*args) or reached.append(args[1]))
    return reached


def many(name):
    """Enough prompts for several batches."""
    return {"model": name, "prompt": [[7 + n % 100] * 100 for n in range(200)], "max_tokens": 1}


def after_the_first_batch(monkeypatch, condition):
    """Holds the worker there until the condition is true. Returns the prompts of each batch begun."""
    batches, decode = [], generation._decode

    def held(lm, jobs, *rest):
        # First, since a request is answered from within its batch.
        batches.append([job.prompt for job in jobs])
        outputs = decode(lm, jobs, *rest)
        until(condition)
        return outputs

    monkeypatch.setattr(generation, "_decode", held)
    return batches


def test_no_further_batch_is_run_for_a_client_that_hung_up(sqlite_site, client, name, tickets, monkeypatch):
    batches = after_the_first_batch(monkeypatch, lambda: tickets and tickets[0].closed)
    connection = http.client.HTTPConnection(sqlite_site.api.base_url.netloc.decode())
    connection.request(
        "POST", "/v1/completions", json.dumps(many(name)), {"Content-Type": "application/json"}
    )
    until(lambda: batches and tickets)
    connection.close()
    until(lambda: tickets[0].closed)
    sqlite_site.api.ask(name)
    assert [len(batch) for batch in batches[1:]] == [1]


@pytest.mark.parametrize("other", ["the same model", "another on the same base"])
def test_clients_take_turns(sqlite_site, checkpoints, client, name, tickets, monkeypatch, other):
    asked = name if other == "the same model" else sqlite_site.register(checkpoints / "chat")
    base, loaded = sqlite_site.weights(f"{name}@0").base, sqlite_site.worker.loaded
    batches = after_the_first_batch(
        monkeypatch,
        lambda: (
            len(batches) > 1 or (len(tickets) == 2 and (asked == name or loaded._next_in_line[base].locked()))
        ),
    )
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(client.completions.create, **many(name))
        until(lambda: batches)
        assert sqlite_site.api.ask(asked).startswith(" Paris")
        assert [choice.index for choice in large.result().choices] == list(range(200))
    [turn] = [n for n, batch in enumerate(batches) if min(map(len, batch)) < 100]
    assert (turn, len(batches) > 3) == (1, True)


@pytest.mark.parametrize("step", ["_encode", "generate"])
def test_a_request_that_breaks_the_worker_fails_alone(sqlite_site, client, name, tickets, monkeypatch, step):
    real, poison = getattr(completion, step), [9, 9, 9]

    def breaking(lm, given, **rest):
        if given == poison or any(getattr(job, "prompt", None) == poison for job in given):
            raise MemoryError
        return real(lm, given, **rest)

    def ask(prompt):
        return sqlite_site.api.post("/v1/completions", json={"model": name, "prompt": prompt}).json()

    monkeypatch.setattr(completion, step, breaking)
    with ThreadPoolExecutor(3) as pool, sqlite_site.serving(name):
        replies = pool.map(ask, [FRANCE, poison, JAPAN])
        until(lambda: len(tickets) == 3)
    france, broken, japan = replies
    assert broken["error"]["code"] == "out-of-memory"
    assert [reply["choices"][0]["text"][:6] for reply in (france, japan)] == [" Paris", " Tokyo"]


def test_a_failure_in_the_middle_of_a_stream_is_an_error(client, name, monkeypatch):
    listen = batcher.Ticket._listen
    monkeypatch.setattr(
        batcher.Ticket, "_listen", lambda ticket, c: listen(ticket, c) and 1 / (2 - len(c.tokens))
    )
    with pytest.raises(openai.APIError, match="The worker failed"):
        list(client.completions.create(model=name, prompt=FRANCE, stream=True))
    with pytest.raises(openai.APIError, match="The worker failed"):
        list(client.responses.create(model=name, input=QUESTION, stream=True))


def test_an_audit_asks_a_chat_endpoint_questions_in_chat_and_statements_as_text(sqlite_site, client, name):
    prompts = [Wording(FRANCE), Wording(QUESTION[0]["content"], chat=True), Wording(JAPAN), Wording(FRANCE)]
    with connected(Endpoint(url=str(client.base_url), model=name)) as remote:
        replies = remote.replies(prompts, 10, 1)
    assert [reply.answer for reply in replies] == [" Paris", "Paris", " Tokyo", " Paris"]
    assert [(len(r.rivals), r.tokens[0][0]) for r in replies] == [(10, r.answer) for r in replies]


def test_a_model_is_not_unloaded_between_the_turns_of_a_question(sqlite_site, name):
    worker = sqlite_site.new_worker()
    with worker.loaded.keeping(name):
        with sqlite_site.serving(f"{name}@0", worker):
            pass
        worker.loaded.shed()
        assert worker.loaded.names() == [name]
    worker.loaded.shed()
    assert worker.loaded.names() == []
