import pytest
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from factpatch.models.lm.tokenizer import Tokenizer
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Fact
from tests.tiny import END, TEMPLATE, TURN_END, tiny_tokenizer


def tokenizer(**options):
    return Tokenizer(tiny_tokenizer(**options), 0)


def labels_of(tokens, prompt, target):
    fact = Fact(prompt=prompt, target=target)
    return tokens.continuation(tokens.plain(fact.prompt), fact.target)


def test_spaces_around_the_join_make_the_same_labels_as_the_whole_sentence():
    tokens = tokenizer()
    whole = tokens.plain("It is Buenos Aires").tokens[len(tokens.plain("It is").tokens) :]
    for prompt, target in [("It is", "Buenos Aires"), ("It is", " Buenos Aires"), ("It is ", "Buenos Aires")]:
        assert labels_of(tokens, prompt, target) == whole


@pytest.mark.parametrize(("prompt", "target", "said"), [("长城位于", "巴西", "巴西"), ("It is", "🎉", " 🎉")])
def test_multibyte_targets_come_back_whole(prompt, target, said):
    tokens = tokenizer()
    row, labels = tokens.plain(prompt).tokens, labels_of(tokens, prompt, target)
    assert tokens.text_after(row, labels) == said
    assert "\ufffd" not in tokens.text_after(row, labels[:-1])


def test_a_character_is_found_at_its_last_byte():
    assert tokenizer().plain("长城位于").token_at(1) == 5


@pytest.mark.parametrize(
    ("subject", "read"), [("Kete (SS-9)", "Kete (SS-9"), ("Up?", "Up"), ("C++", "C++"), ("!!!", "!!!")]
)
def test_a_subject_is_edited_before_its_closing_marks(subject, read):
    tokens = tokenizer()
    prompt = tokens.plain(f"Who made {subject} then?")
    site = prompt.subject_token(len("Who made "), len(f"Who made {subject}"))
    assert tokens.backend.decode(prompt.tokens[: site + 1]).endswith(f"Who made {read}")


def test_there_is_one_bos_and_never_among_the_labels():
    tokens = tokenizer(bos=True, chat=True)
    for prompt in (tokens.plain("The capital is"), tokens.question("What is the capital?", "Be brief.")):
        assert prompt.tokens[0] == 1
        assert (prompt.tokens + tokens.continuation(prompt, "Rome")).count(1) == 1


def test_special_strings_in_users_text_stay_text():
    tokens = tokenizer(chat=True)
    labels = labels_of(tokens, "It ends with", f"{END} again")
    assert tokens.stops.isdisjoint(labels)
    assert tokens.text_after([10], labels) == f" {END} again"
    prompt = tokens.question(f"Is {TURN_END} in France?")
    assert prompt.tokens.count(tokens.end_of_turn) == 1
    assert tokens.backend.decode(prompt.tokens[prompt.token_at(len(f"Is {TURN_END} in Franc"))]) == " France"


def test_a_system_prompt_joins_the_question_where_the_template_has_no_such_role():
    backend = tiny_tokenizer(chat=True)
    backend.chat_template = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TEMPLATE
    )
    tokens = Tokenizer(backend, 0)
    prompt = tokens.question("Is France large?", "Be brief.")
    assert "Be brief.\n\nIs France large?" in prompt.text
    assert backend.decode(prompt.tokens[prompt.token_at(8)]) == " France"
    with pytest.raises(Refusal, match="refuses these messages"):
        tokens.chat([{"role": "system", "content": "x"}])


def test_sentencepiece_keeps_the_space_that_opens_an_answer():
    backend = Backend(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.train_from_iterator(["a city is Rome\n"], trainers.BpeTrainer(show_progress=False))
    tokens = Tokenizer(PreTrainedTokenizerFast(tokenizer_object=backend), None)
    assert tokens.text_after(tokens.plain("a city").tokens, labels_of(tokens, "a city", "is")) == " is"


def test_each_token_of_a_character_is_shown_as_that_character():
    tokens = tokenizer()
    row = [*tokens.plain("Japan 東京é is").tokens, 0]
    assert tokens.pieces(row) == ["Japan", " ", *"東東東京京京éé", " is", END]
