"""A scrape, read with Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for each in text_string_to_metric_families(text) for s in each.samples]

    def by(self, label, name, **labels):
        """The sums of a metric's samples that have `labels`, by their value of `label`."""
        sums = {}
        for sample in self.samples:
            if sample.name == f"piecework_{name}" and sample.labels.items() >= labels.items():
                key = sample.labels.get(label)
                sums[key] = sums.get(key, 0) + sample.value
        return sums

    def total(self, name, **labels):
        return self.by(None, name, **labels)[None]


async def scrape(operator):
    response = await operator.get("/metrics")
    assert response.status_code == 200, response.text
    return Scrape(response.text)
