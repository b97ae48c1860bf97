from benchmarks.offers import make_offer

OLD, NEW = make_offer("old"), make_offer("new")


def test_a_newcomer_is_measured_at_once_but_one_call_at_a_time(desk):
    desk.establish(OLD)

    firsts = [desk.rank([OLD, NEW]).ranked[0] for _ in range(64)]

    assert (firsts[0].offer, firsts[0].trial) == (NEW, True)
    assert {entry.offer for entry in firsts[1:]} == {OLD}


def test_a_trial_that_never_ran_is_given_out_again(desk):
    desk.establish(OLD)
    desk.rank([OLD, NEW])

    desk.now += NEW.capability.timeout_seconds

    assert desk.rank([OLD, NEW]).ranked[0].offer is NEW


def test_a_slightly_worse_newcomer_gets_about_a_twentieth(desk):
    desk.establish(OLD)

    chosen = desk.serve({OLD: {"seconds": 1.0}, NEW: {"seconds": 1.1}}, 1_000)

    assert 30 <= chosen.count(NEW) <= 80


def test_a_customer_can_decline_trials(desk):
    desk.establish(OLD, seconds=5)

    assert NEW not in desk.serve({OLD: {"seconds": 5}, NEW: {}}, 200, trials=False)


def test_a_busy_newcomer_gets_no_trial(desk):
    desk.establish(OLD)

    assert desk.rank([OLD, NEW], busy=[NEW]).ranked[0].offer is OLD


def test_a_plain_loser_is_left_alone_until_its_record_is_stale(desk):
    behaviours = {OLD: {"seconds": 0.1}, NEW: {"seconds": 0.5}}
    assert desk.serve(behaviours, 600, prefer="speed").count(NEW) <= 6

    desk.now += 86_400

    assert NEW in desk.serve(behaviours, 300, prefer="speed")


def test_a_newcomer_whose_first_call_fails_is_tried_again(desk):
    snail = make_offer("snail")
    desk.establish(OLD, seconds=0.5)
    desk.establish(snail, seconds=60)
    desk.see(NEW, verified=False)

    assert desk.rank([OLD, snail, NEW], prefer="speed").ranked[0].offer is NEW
