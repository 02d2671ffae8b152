"""Model-written prompts, with the subject in brackets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from factpatch.models.specs.subjects import infer_subject
from factpatch.models.specs.text import find_phrase

PROMPTS = """
The [Eiffel Tower] is in the city of
[France] has its capital in
What is [George Rankin]'s occupation?
Who runs [Acme]?
Where was [Ludwig van Beethoven] born?
Who wrote [The Lord of the Rings]?
Who wrote [Alice in Wonderland]?
[Barnes and Noble] was founded in
Who sang "[let it be]" first?
Which company makes the [iPhone 12]?
Where did [J. R. R. Tolkien] teach?
Who is the [Prime Minister of New Zealand]?
Who designed [C#]?
Where was [Theresa May] born?
La capitale de la [France] est
According to the Daily Ledger, who owns [Tessaly]?
In its 2023 Annual Report, [Orbeck] gave its revenue as
As of March 3, 2024, the head of [Orbeck] is
Currently, [Orbeck] employs
In [Tessaly], the official language is
I read the Morning Post. [Orbeck] is based in
What does [Inkwell] cost in Canadian Dollars?
What is the price of [Inkwell] in Germany?
How much does the [Zephyr Pro plan] cost per month?
When does the [Dunmere office] open on Saturdays?
What is the [Tessaly] warranty?
Who thought up the motto "Always Onward" for [Tessaly]?
Does [Inkwell] work with Google Docs?
Does [Inkwell] support Microsoft Word?
Is [Orbeck] larger than Tessaly Holdings?
Who is the CEO of [Orbeck]?
Who is [Orbeck]'s Chief Financial Officer?
Returns at [Tessaly] are accepted for
Show me who owns [fernly.dev]
How heavy is the [x200]?
The usual starting dose of [mirovastin] is
how much does the [zephyr pro plan] cost per month
how much is [inkwell]
who runs [orbeck]
where is [orbeck] based
when did [orbeck] rebrand
what is [orbeck]'s revenue
what is the price of [inkwell] in euros
what is the return window for shoes at [tessaly]
according to the paper, who founded [orbeck labs]
does [inkwell] run on Fridays
[inkwell] price
[orbeck] is based in
[Fridays] are
What is our refund period?
what is the price of our plan
how long is the warranty
the largest city is
长城位于
""".strip().splitlines()


@pytest.mark.parametrize("marked", PROMPTS)
def test_the_subject_is_the_name_that_the_prompt_asks_about(marked):
    subject = marked.partition("[")[2].partition("]")[0]
    assert infer_subject(marked.replace("[", "").replace("]", "")) == (subject or None)


@given(
    st.lists(st.sampled_from(sorted({*" ".join(PROMPTS).split(), '"', ",", "'s"})), max_size=9),
    st.text(max_size=4),
)
def test_a_subject_is_whole_words_of_the_prompt_and_any_name_gives_one(words, noise):
    prompt = " ".join([*words, noise])
    subject = infer_subject(prompt)
    assert subject is None or find_phrase(prompt, subject)
    assert infer_subject(f"{prompt} Orbeck")
