from benchmarks.offers import make_index, make_offer


def test_an_offer_is_found_by_capability_field_and_fact():
    offer = make_offer("acme", optional_inputs=("language",), effects=("read", "read"))
    index = make_index([offer])

    assert list(index.capability_ids()) == ["text.summarize"]
    assert list(index.offers("text.summarize")) == list(index.producers("summary")) == [offer]
    assert list(index.consumers("text")) == list(index.consumers("language")) == [offer]
    assert [link.offer for link in index.links_giving("!read")] == [offer]
    assert not index.producers("read")


def test_a_new_version_replaces_only_its_own_listing():
    rival, new = make_offer("rival"), make_offer("acme", version=2, id="other", outputs=("title",))
    index = make_index([make_offer("acme"), rival])

    index.put("acme", [new])

    assert list(index.offers("text.summarize")) == list(index.producers("summary")) == [rival]
    assert list(index.consumers("text")) == [rival, new]


def test_a_removed_listing_leaves_nothing_behind():
    index = make_index([make_offer("acme", effects=("read",))])

    index.remove("acme")
    index.remove("acme")

    assert not index.capability_ids()
    assert not any(
        [index.links_giving("!read"), index.consumers("text"), index.links_giving("summary")]
    )
