"""The English words by which a prompt's subject is found."""


def _listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


OPENERS = _listed(
    """a about according after all an and any are as at before by can could describe did do does during
    explain for from give has have how i identify if in indeed is it its list many most my name of on one our
    people please say she he should since some state tell that the their there these they this to today under
    was we were what when where which while who whom whose why will with would you your"""
)
"""Capitalised only because they open a sentence."""
JOINERS = _listed("& a al and bin da de del della der des di du el la las le los of the van von y")
"""They may stand inside a name."""
TITLE_JOINERS = _listed("for in on to")
"""They stand inside the title of a work, and otherwise between two names."""
WORKS = _listed(
    """aired album author awarded book broadcast composed composer creator debuted directed director episode
    film genre illustrated label movie network novel painted performer premiered published publisher
    recorded released sang series show song starred stars write writer written wrote"""
)
SAYINGS = _listed("catchphrase error expression message motto nickname phrase quote slogan tagline term word")
AUXILIARIES = _listed("are can could did do does had has have is must should was were will would")
PREPOSITIONS = _listed(
    """about according across after against as at before between by despite during for from in inside into
    like near of on outside over per since than through to under unlike until versus via vs with within
    without"""
)
DETERMINERS = _listed(
    "a all an another any each every her his its my no one our some that their these this those your"
)
"""Other than "the". What follows one is no name."""
GRAMMAR = (
    OPENERS - _listed("list name state")
    | AUXILIARIES
    | PREPOSITIONS
    | DETERMINERS
    | _listed(
        """actually again also anymore away be been being best but currently ever exactly first free hello
        hey hi him home just least long me much not now often ok okay old or originally out pls really so
        sorry still thanks them then top up us usually whats"""
    )
)
VERBS = _listed(
    """accept accepts allow allows based became began begin begins belong belongs born build builds built
    called charge charges close closed closes come comes contain contains cost costs cover covers created
    deliver delivers developed died employ employs end ends founded gave get gets give gives go goes got
    grew headquartered include includes invented last lasts launch launched lead leads lie lies live
    lives located made make makes manages need needs offer offers open opened opens operate operates own
    owned owns play plays provide provides released require requires run runs sell sells serve serves
    ship ships sold speak speaks stand stands start started starts support supports take takes took use
    used uses weigh weighs work works"""
)
LEADING = GRAMMAR | VERBS
"""They lead up to an answer, as in "located in Rome"."""
THINGS = _listed(
    """account app branch bridge campus clinic edition factory headset hotel kettle laptop museum office
    package phone plan plant printer program programme restaurant router station store subscription tier
    warehouse"""
)
"""In "the Kelmora warehouse", the noun is part of the subject."""
ATTRIBUTES = _listed(
    """address battery ceo cfo cost cto founder headquarters hours hq policy price pricing refund return
    warranty weight"""
)
"""What is asked about a subject, as in the search "quillmate price"."""
CALENDAR = _listed(
    """january february march april may june july august september october november december monday tuesday
    wednesday thursday friday saturday sunday weekday weekend noon midnight night morning evening day week
    month year moment present q1 q2 q3 q4 am pm utc gmt cet est"""
)
COMMON = CALENDAR | _listed(
    """api ceo cfo chief coo cto dollar eur euro executive faq financial gb gbp gdp hq hr id ipo mb officer
    operating pin pound sla tb technology url usd vat vp wi-fi wifi yen"""
)
"""They have capitals, and on their own name no subject."""
