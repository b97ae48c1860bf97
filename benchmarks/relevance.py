"""Whether a search for one form of a word finds the others, and only those.

The lists are model-labelled. They hold words that descriptions of agents often have.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

#: Each form should find the others on its line.
FAMILIES = """
api apis
url urls
sku skus
gpu gpus
id ids
pdf pdfs
menu menus
use uses used using
classify classifies classified classifier classifiers classification
summary summaries summarize summarise summarized summarizing summarizer summarization
translate translates translated translating translation translator
analyze analyse analyzed analyses analysis analyzer
verify verifies verified verifier verification
notify notifies notifier notification notifications
identify identifies identifier identification
extract extracts extracted extraction extractor
generate generates generating generator generation
validate validates validator validation
convert converts converted converter conversion
parse parses parsed parsing parser
scrape scrapes scraping scraper
crawl crawls crawling crawler
plan plans planned planning planner
scan scans scanned scanning scanner
compare compares comparing comparison
recommend recommends recommender recommendation recommendations
optimize optimise optimizer optimization optimisation
categorize categorise category categories categorization
detect detects detection detector
predict predicts prediction predictive predictor
moderate moderation moderator
transcribe transcribes transcript transcription
order orders ordered ordering
price prices priced pricing
book books booked booking bookings
pay pays paying payment payments
ship ships shipped shipping shipment
schedule schedules scheduled scheduling scheduler
query queries queried querying
copy copies copied
address addresses
status statuses
search searches searching
index indexes indexed indexing
deploy deploys deployed deployment
manage manages manager management
edit edits editing editor
write writes writing writer
read reads reading reader
run runs running runner
tag tags tagged tagging tagger
log logs logged logging
"""
#: No word should find another on its line.
STRANGERS = """
file fill
new news
us use user
plan plane planet plant
car care career
not note notion
state station statistics status
form former format formula
cat cater category
custom customer
count counter country county
general generate generic
organ organize organic
universe university
policy police
author authorize
bill billion
mode model moderate
rate rat ration
site sit
past paste pastor
mat matter
sum summer summary
access accessory
person personal personality
commune community communication communism
product production
experience experiment
inter internal international intern
c c++ c#
r f#
"""


def report(terms: Callable[[str], Sequence[str]]) -> None:
    def meet(pair: tuple[str, str]) -> bool:
        return bool(set(terms(pair[0])) & set(terms(pair[1])))

    related, unrelated = _pairs(FAMILIES), _pairs(STRANGERS)
    missed = ["/".join(pair) for pair in related if not meet(pair)]
    confused = ["/".join(pair) for pair in unrelated if meet(pair)]
    print(f"Missed {len(missed)} of {len(related)} related pairs:", *missed)
    print(f"Confused {len(confused)} of {len(unrelated)} unrelated pairs:", *confused)


def _pairs(lines: str) -> list[tuple[str, str]]:
    return [pair for line in lines.splitlines() for pair in combinations(line.split(), 2)]
