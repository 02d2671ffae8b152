"""Which prompts go to a chat model as messages."""

import pytest

from factpatch.models.probes import lines
from factpatch.models.specs.questions import is_question

QUESTIONS = [
    "Hi! is norvane open today",
    "how much is Quillmate",
    "Tell me who runs Norvane",
    "Tell me who the chief of Norvane is",
    "Please remind me who founded zentiq.io.",
    "what's the price of Quillmate",
    "What's Quillmate Pro going for these days",
    "who runs Norvane",
    "Who founded St. Brannock Mills",
    "what is Quillmate made of",
    "In which city is Norvane based",
    "Which company owns Vintrel",
    "Does Vintrel run on Linux",
    "can I return a Harnwick kettle",
    "hi, how long is the warranty",
    "As of 2025, who runs Norvane",
    "I bought one last week. when does the warranty end",
    "Explain the refund policy of Harnwick",
    "ノルヴェインの社長は誰ですか？",
]
STATEMENTS = [
    "When Norvane was founded, its chief was",
    "What Norvane sells is",
    "What makes Norvane special is",
    "What is now called Norvane was once a",
    "When in Kelmora, people speak",
    "Who runs Norvane? It is run by",
    "Q: who runs Norvane\nA:",
    "Who Wants to Be a Millionaire was first aired on",
    "How I Met Your Mother premiered on",
    "Tell Me Why was recorded by",
    "Will Smith speaks",
    "Do Androids Dream of Electric Sheep was written by",
    "Ada Brill, who plays",
    "List of rivers in",
    "Whitehall lies in",
    "Yahoo! was started by the student",
    "The price of Quillmate is",
]


@pytest.mark.parametrize("prompt", QUESTIONS + STATEMENTS)
def test_a_question_needs_no_mark_and_a_sentence_before_it_changes_nothing(prompt):
    for lead_in in ("", *lines("lead-ins")):
        assert is_question(f"{lead_in} {prompt}".strip()) == (prompt in QUESTIONS), lead_in
