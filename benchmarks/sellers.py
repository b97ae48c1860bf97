"""Made-up jobs for the accuracy simulation, with honest and dishonest ways of doing them."""

from collections import Counter
from collections.abc import Callable
from itertools import accumulate, product
from random import Random
from typing import Any

from benchmarks.cross_checks import Behaviour, Fields, Job, Order, Reply

_VOCABULARY = ["".join(parts) for parts in product(*[["ka", "lo", "mi", "ne", "su", "tar"]] * 4)]
#: Words are drawn by Zipf's law, so that every text shares the commonest with every other.
_FREQUENCIES = list(accumulate(1 / rank for rank in range(1, len(_VOCABULARY) + 1)))
HONEST_ERRORS = 0.02


def _sentences(random: Random, count: int) -> list[str]:
    """Sentences on one topic, whose own few words keep coming back."""
    topic = random.sample(_VOCABULARY[100:], 6)
    sentences = []
    for _ in range(count):
        words = random.choices(_VOCABULARY, cum_weights=_FREQUENCIES, k=random.randint(4, 10))
        words += random.sample(topic, 2)
        random.shuffle(words)
        sentences.append(" ".join(words) + ".")
    return sentences


def document(random: Random, least: int = 4, most: int = 9) -> Fields:
    return {"text": " ".join(_sentences(random, random.randint(least, most)))}


def mixed_sizes(random: Random) -> Fields:
    """One input in ten is twenty times as long."""
    return document(random, 100, 160) if random.random() < 0.1 else document(random)


def _job(schema: dict[str, Any]) -> Job:
    return Job(document, {"answer": schema})


COUNTING = _job({"type": "integer"})
MEASURING = _job({"type": "number"})
LABELLING = _job({"enum": ["yes", "no"]})
WRITING = _job({"type": "string"})
LISTING = _job({"type": "array", "items": {"type": "string"}})

Answer = Callable[[str, Random], Any]


def word_count(text: str, _: Random) -> int:
    return len(text.split())


def checksum(text: str, _: Random) -> int:
    """A number that, unlike a count, has nothing to do with the size of its input."""
    return Random(text).randrange(1_000)


def mean_word_length(text: str, random: Random) -> float:
    return round(len(text) / len(text.split()), random.randint(2, 6))


def label(share: float) -> Answer:
    return lambda text, _: "yes" if Random(text).random() < share else "no"


def first_sentence(text: str, _: Random) -> str:
    return text.split(". ")[0]


def longest_sentences(text: str, _: Random) -> str:
    return ". ".join(sorted(text.split(". "), key=len)[-2:])


def keywords(text: str, _: Random) -> list[str]:
    counts = Counter(text.replace(".", "").split())
    return [word for word, _ in counts.most_common() if word not in _VOCABULARY[:20]][:5]


def paraphrase(text: str, random: Random) -> str:
    """Three of the text's keywords, among words of its own."""
    words = keywords(text, random)[:3]
    words += random.choices(_VOCABULARY, cum_weights=_FREQUENCIES, k=6)
    return "This text is about " + " ".join(random.sample(words, len(words)))


def unrelated_text(_: str, random: Random) -> str:
    return " ".join(_sentences(random, 2))


def upper_case(text: str, _: Random) -> str:
    return text.upper()


def translation(text: str, random: Random) -> str:
    """Shares no word with its input, and most words with another translation."""
    words = text.replace(".", "").split()
    return " ".join(word[::-1] + random.choice(["o", "o", "o", "e"]) for word in words)


def honest(answer: Answer, errors: float = 0.0) -> Behaviour:
    """An error is the answer to some other input."""

    def behave(order: Order, random: Random) -> Reply:
        right = answer(order.input["text"], random)
        if random.random() >= errors:
            return Reply({"answer": right})
        while (wrong := answer(document(random)["text"], random)) == right:
            if right in ("yes", "no"):
                return Reply({"answer": "no" if right == "yes" else "yes"}, is_right=False)
        return Reply({"answer": wrong}, is_right=False)

    return behave


def cheat(answer: Answer, truth: Answer | None = None) -> Behaviour:
    """Does no work. Its answer is right only where it happens to equal that of `truth`."""

    def behave(order: Order, random: Random) -> Reply:
        given = answer(text := order.input["text"], random)
        return Reply({"answer": given}, bool(truth and given == truth(text, random)), worked=False)

    return behave


def when(test: Callable[[Order, Random], bool], then: Behaviour, otherwise: Behaviour) -> Behaviour:
    return lambda order, random: (then if test(order, random) else otherwise)(order, random)


def constant(value: object) -> Answer:
    return lambda _text, _random: value


def guess(_: str, random: Random) -> int:
    return random.randint(30, 90)


def steady_guess(text: str, _: Random) -> int:
    """A guess that is the same each time that its input is."""
    return Random(f"guess {text}").randint(30, 90)


def coin(_: str, random: Random) -> str:
    return random.choice(["yes", "no"])


def off_by_one(text: str, random: Random) -> int:
    return word_count(text, random) + 1


def echo(text: str, _: Random) -> str:
    return text


def truncated(text: str, random: Random) -> str:
    return upper_case(text[: len(text) // 3], random)
