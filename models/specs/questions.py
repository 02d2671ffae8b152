"""Whether a prompt asks for an answer, or is text to complete. Without a question mark, only in English."""

import re

from factpatch.models.specs.text import has_question_mark

# The stop of "Dr." or "U.S." ends no sentence, nor does the mark in "Yahoo! was".
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\b(?:Inc|Ltd|Mrs))(?!! (?:is|was|has) )[.!?][\"”]?\s+|\n"
)
_PREAMBLE = re.compile(
    r"""(?:(?:hi|hey|hello|ok|okay|so|and|but|please|sorry|thanks|quick\ question)\b[,:!]?\ )*
    (?:(?:according\ to|as\ of|at|by|for|if|in|on|since|today|currently)\b[^,]*,\ )?(?:please\ )?""",
    re.IGNORECASE | re.VERBOSE,
)
_AUXILIARY = "(?:is|are|was|were|do|does|did|has|have|can|could|will|would|should|must)"
_PRONOUN = "(?:I|i|you|we|they|he|she|it|there|the|a|an|my|our|your|this|that)"
# The words after the first must be in lower case, which tells "Tell me why" from the song "Tell Me Why".
_REQUEST = re.compile(
    r"""(?:(?i:tell|remind|show|give)\ (?:me|us)|(?i:let)\ (?:me|us)\ know
    |(?i:explain|describe|define|summari[sz]e|identify)(?=\ )|(?i:name|list|state)\ (?:the|a|an|all|one|some)
    |(?i:i)(?:\ want|\ need|\ would\ like|['’]d\ like)\ to\ know|(?i:i)\ wonder
    |(?i:can|could|would|do)\ you)\b""",
    re.VERBOSE,
)
_INVERTED = re.compile(
    rf"""(?:(?i:in|at|on|for|from|to|by|since)\ )?
    (?:(?i:who|whom|what|when|where|why|how)(?:['’]?s(?!\ [A-Z]\w*\ [A-Z])|\ {_AUXILIARY})
    |(?i:what|which|whose|how)(?:\ (?!{_PRONOUN}\b)[a-z-]+){{1,3}}\ {_AUXILIARY})\ """,
    re.VERBOSE,
)
# "Will" and "Can" are first names too.
_DIRECT = re.compile(
    rf"""(?:(?i:who|what|which|whose|how)(?:['’]?s|\ (?!{_PRONOUN}\b)[a-z]+)
    |(?!Will\ (?!I\b)[A-Z]|Can\ (?!I\b)[A-Z])(?i:{_AUXILIARY}))\ """,
    re.VERBOSE,
)
_AWAITS_A_NOUN = re.compile(r"(?:\b(?:is|are|was|were|be|the|a|an|that|and)|[:,=(\"“-])$")
_AWAITS_AN_OBJECT = re.compile(r"\b(?:as|at|by|called|for|from|in|named|of|on|to|with)$")


def is_question(prompt: str) -> bool:
    """Only the last sentence counts. One that opens like a question, but breaks off, is a statement."""
    if has_question_mark(prompt):
        return True
    sentence = " ".join(_SENTENCE_END.split(prompt.strip())[-1].split())
    preamble = _PREAMBLE.match(sentence)
    sentence = sentence[preamble.end() if preamble else 0 :]
    if _REQUEST.match(sentence):
        return not sentence.endswith(":")
    if _AWAITS_A_NOUN.search(sentence):
        return False
    # Only an inverted question may end in a preposition: "what is it made of".
    return bool(
        _INVERTED.match(sentence) or (_DIRECT.match(sentence) and not _AWAITS_AN_OBJECT.search(sentence))
    )
