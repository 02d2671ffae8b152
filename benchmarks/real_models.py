"""One edit and one audit of a pretrained model, with every setting left alone.

A chat model gets zsRE's questions, in chat. Any other gets CounterFact's statements. The audit has the base
as its reference, and is also asked about as many records that were not edited.
"""

from benchmarks import records
from benchmarks.common import open_model, parser, percent, report
from benchmarks.kept_edits import drawn_facts, query_of
from factpatch.models.audit.run import audit
from factpatch.models.editing.edit import edit
from factpatch.models.specs.audits import AuditSpec
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.facts import Fact


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--records", type=int, default=50)
    args = arguments.parse_args()
    supplies = open_model(args)
    base = supplies.revision()
    dataset = records.zsre if base.lm.tokenizer.has_chat else records.counterfact
    facts, unedited, _ = drawn_facts(dataset(args.data)[args.start :], args.records)

    result, patch = edit(base, EditSpec(facts=[Fact(**dict(fact) | {"neighbors": []}) for fact in facts]))
    if patch is None:
        raise RuntimeError(result.reason)
    row = {
        "model": args.model.rpartition("/")[2],
        "editor": ", ".join(result.options),
        "form": ", ".join(sorted({str(fact.form) for fact in result.facts})),
        "hold": percent([fact.status == "held" for fact in result.facts]),
        "paraphrases": percent([result.generalisation or 0]),
    }
    print(row, *result.warnings, sep="\n", flush=True)

    held = [fact for fact, own in zip(facts, result.facts, strict=True) if own.status == "held"]
    spec = AuditSpec(facts=[query_of(fact.prompt, fact) for fact in (*held, *unedited)])
    found = audit(supplies.after(base, result, patch), spec, base).facts
    for each in found:
        print(each.verdict, each.change, f"{each.prompt!r}: {each.reference_answer!r} → {each.answer!r}")
    flagged = [each.verdict == "edited" for each in found]
    row |= {
        "caught": percent(flagged[: len(held)]),
        "false alarms": percent(flagged[len(held) :]),
        "stated recall": percent([found[0].recall]),
    }
    report("real-models", args, [row])


if __name__ == "__main__":
    main()
