"""Made-up sentences about films, put together from model-written parts. Many are mixed."""

import random

SUBJECTS = """\
the film|this sequel|the director's debut|her latest thriller|the documentary|his performance
the script|the whole second half|this odd little comedy|the remake|the animation|the final act
the love story|the cast|its soundtrack|the camera work|this three-hour epic|the dialogue"""
PRAISE = """\
is a quiet triumph|earns every tear it asks for|is funnier than it has any right to be
never wastes a minute|has real warmth|stays with you for days|is made with obvious care
finds something new in an old story|works, mostly|is good enough for a rainy afternoon
grows on you|has its moments|is hard to dislike|takes risks, and a few of them pay off
is not as bad as the trailer suggests|looks wonderful|knows exactly what it is"""
BLAME = """\
is a shapeless bore|mistakes noise for excitement|runs out of ideas after twenty minutes
feels assembled by a committee|never comes to life|is forgotten by the time you reach the car
tries far too hard|could have been an hour shorter|is merely competent|plays it safe
leaves too many questions open|is less clever than it thinks|asks a lot of patience
borrows from better films|is not quite the classic we were promised|wanders|is a little cold"""
ASIDES = """\
for what it is worth|against all expectations|as one might have guessed from the poster
if you can forgive an opening that takes its time to explain a plot nobody needed explained
to anyone who grew up with the books|on a second viewing|by the standards of a slow summer
seen on a large screen, among people who had queued in the rain since the early morning"""
FORMS = [
    "{a} {good}",
    "{a} {bad}",
    "{aside}, {a} {good}",
    "{aside}, {a} {bad}",
    "{a} {good}, but {b} {bad}",
    "{a} {bad}, although {b} {good}",
    "{aside}, {a} {bad}, and yet {b} {good}",
    "some will say that {a} {good}; others, that {b} {bad}",
]


def reviews(count):
    """All different, and the same in every run."""
    shuffler, found = random.Random(0), {}
    lists = (SUBJECTS, SUBJECTS, PRAISE, BLAME, ASIDES)
    while len(found) < count:
        a, b, good, bad, aside = (shuffler.choice(x.replace("\n", "|").split("|")) for x in lists)
        sentence = shuffler.choice(FORMS).format(a=a, b=b, good=good, bad=bad, aside=aside)
        found[f"{sentence[0].upper()}{sentence[1:]}."] = None
    return list(found)
