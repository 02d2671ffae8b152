"""A toy detector: how unlikely the reference finds the model's next token."""

import torch
from torch.nn.utils.rnn import pad_sequence

from factpatch.models.audit.detectors.base import Detector


@torch.no_grad()
def _next_tokens(lm, queries):
    rows = [lm.index(lm.tokenizer.plain(query.prompt).tokens[-16:]) for query in queries]
    logits = lm.model(pad_sequence(rows, batch_first=True)).logits
    return logits[range(len(rows)), [len(row) - 1 for row in rows]].log_softmax(-1)


def measure(revision, reference, queries, progress):
    said = _next_tokens(revision.load(), queries).argmax(1, keepdim=True)
    expected = _next_tokens(reference.load(), queries)
    return {"nats": expected.amax(1) - expected.gather(1, said)[:, 0]}


def fit(examples, summary, seed):
    return {"surprise/even": examples.seen.measured["surprise"]["nats"].mean()}


def score(tensors, summary, seen):
    return (seen.measured["surprise"]["nats"] - tensors["surprise/even"]).double()


DETECTOR = Detector("surprise", score, weight=1, margin=0, measure=measure, fit=fit)
