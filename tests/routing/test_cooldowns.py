from benchmarks.offers import make_offer

FLAKY, BACKUP = make_offer("flaky", 10_000), make_offer("backup", 30_000)


def wait_seconds(desk, customer):
    retry_at = desk.rank([FLAKY], customer=customer).retry_at
    return retry_at and retry_at - desk.now


def fail_for(desk, *customers):
    for customer in customers:
        desk.see(FLAKY, customer=customer, verified=False)


def test_three_failures_in_a_row_take_a_listing_offline(desk):
    fail_for(desk, "ann", "bob")
    assert wait_seconds(desk, "stranger") is None

    fail_for(desk, "bob")

    assert wait_seconds(desk, "stranger") == 5


def test_a_success_breaks_the_row(desk):
    fail_for(desk, "ann", "bob")
    desk.see(FLAKY)
    fail_for(desk, "cat", "dan")

    assert wait_seconds(desk, "stranger") is None


def test_one_customers_failures_take_it_offline_for_them_alone(desk):
    desk.establish(FLAKY)
    desk.establish(BACKUP)

    fail_for(desk, *["ann"] * 100)

    assert wait_seconds(desk, "ann")
    assert desk.serve({BACKUP: {}, FLAKY: {}}, 5, customer="bob") == [FLAKY] * 5


def test_one_customer_cannot_keep_it_offline_by_failing_its_probes(desk):
    fail_for(desk, "bob", "bob", "ann")
    desk.now += 5

    fail_for(desk, "ann")

    assert wait_seconds(desk, "stranger") is None


def test_failed_probes_back_off_up_to_a_limit(desk):
    fail_for(desk, "ann", "ann")
    waits = []
    for _ in range(9):
        fail_for(desk, "ann")
        waits.append(wait_seconds(desk, "ann"))
        desk.now += waits[-1]

    assert waits == [5, 10, 20, 40, 80, 160, 300, 300, 300]


def test_the_longer_cool_down_holds(desk):
    for _ in range(6):
        desk.now += 100
        fail_for(desk, "ann")
    until = desk.rank([FLAKY]).retry_at

    fail_for(desk, "bob")
    assert wait_seconds(desk, "bob") == 5
    desk.see(FLAKY, customer="ann")

    assert desk.rank([FLAKY]).retry_at == until > desk.now + 30


def test_with_every_agent_cooling_the_earliest_return_is_known(desk):
    desk.see(FLAKY, 3, verified=False)
    first_back = desk.now + 5
    desk.see(BACKUP, 3, verified=False)

    ranking = desk.rank([BACKUP, FLAKY])

    assert not ranking.ranked
    assert [out.reason for out in ranking.excluded] == ["cooling_down"] * 2
    assert ranking.retry_at == first_back


def test_one_probe_goes_out_and_its_success_brings_the_listing_back(desk):
    desk.establish(BACKUP)
    desk.establish(FLAKY)
    fail_for(desk, "ann", "bob", "bob")
    desk.now += 5

    firsts = [desk.rank([FLAKY, BACKUP], prefer="cost").ranked[0].offer for _ in range(20)]
    desk.see(FLAKY)

    assert firsts == [FLAKY] + [BACKUP] * 19
    assert desk.serve({FLAKY: {}, BACKUP: {}}, 10, prefer="cost") == [FLAKY] * 10


def test_a_sole_customer_moves_to_the_rival_that_works(desk):
    chosen = desk.serve({FLAKY: {"verified": False}, BACKUP: {}}, 100, prefer="cost")

    assert chosen[3:].count(FLAKY) <= 4


def test_a_new_version_ends_the_cool_down(desk):
    fail_for(desk, "ann", "bob", "bob")
    mended = make_offer("flaky", version=2)

    assert desk.order([mended]) == [mended]
