from tests.support.scripted import boxed, cut_off, solve

TOT = ("strategy.name=tree_of_thoughts", "strategy.judgements=1")


def test_breadth_first_proposes_values_and_finishes():
    says = {
        "-1.0": cut_off("1. a\n\n- b\nb\nc\nhalf a li"),
        "0.-2.0": "Hm.\nimpossible",
        "1.-2.0": "not sure\nsure",
        "2.-2.0": "Verdict: **Likely**",
        "1.-4.0": boxed(5),
        "1.0.-2.0": "impossible",
        "2.-4.0": boxed(7),
        "2.0.-2.0": "sure",
    }
    outcome = solve(*TOT, "strategy.keep=2", "strategy.depth=2", says=says)
    assert [outcome.rows[i].steps for i in "012"] == [("a",), ("b",), ("c",)]
    assert [outcome.rows[i].rank_score for i in "012"] == [0.001, 20, 1]
    assert outcome.ids(lambda row: row.pruned) == ["0"]
    assert "Is the final answer correct" in outcome.requests["2.0.-2.0"].messages[0].content
    assert not any(request.prefix.text for request in outcome.requests.values())
    assert (outcome.selected, outcome.rows["2.0"].steps) == (["2.0"], ("c", boxed(7)))


def test_a_vote_reads_numbers_past_nine_and_drops_the_unreadable():
    says = {f"{i}/0": f"step {i}\n\n" for i in range(12)}
    says |= {"0.-3.0": "Best candidate: 11", "0.-3.1": "No idea.", "0.-3.2": "Best candidate: 99"}
    says |= {f"10.{i}/0": boxed(7) for i in range(12)}
    outcome = solve(
        *TOT,
        *("strategy.expand=sample", "strategy.evaluate=vote", "strategy.judgements=3"),
        *("strategy.n=12", "strategy.keep=1", "strategy.depth=2"),
        says=says,
    )
    assert [outcome.rows[str(i)].rank_score for i in range(12)] == [0] * 10 + [1, 0]
    assert outcome.selected == ["10.0"]


def test_depth_first_backtracks_and_stops_at_the_first_accepted_solution():
    says = {
        "-1.0": "a\nb\nc",
        "0.-2.0": "likely",
        "1.-2.0": "sure",
        "2.-2.0": "likely",
        "1.-1.0": f"d\n{boxed(5)}",
        "1.0.-2.0": "impossible",
        "1.1.-2.0": "impossible",
        "0.-1.0": boxed(7),
        "0.0.-2.0": "sure",
    }
    outcome = solve(*TOT, "strategy.order=depth", says=says)
    assert [place for place in outcome.requests if ".-1." in place] == ["1.-1.0", "0.-1.0"]
    assert outcome.ids(lambda row: row.pruned) == ["1.0", "1.1", "2"]
    assert outcome.selected == ["0.0"]


def test_depth_first_with_a_prm_reports_its_limit():
    says = {"0/0": "a\n\n", "0.0/0": "b\n\n"}
    outcome = solve(
        *TOT,
        *("strategy.order=depth", "strategy.expand=sample", "strategy.evaluate=prm"),
        *("strategy.n=1", "strategy.max_states=2"),
        says=says,
        scores={"a": 0.9, "b": 0.8},
    )
    assert outcome.ids(lambda row: "depth_limit" in row.notes) == ["0.0"]
    assert outcome.selected == []


def test_depth_first_goes_on_when_no_vote_can_be_read():
    says = {"-1.0": "a\nb", "0.-3.0": "Both are nice.", "0.-1.0": boxed(7)}
    outcome = solve(*TOT, "strategy.order=depth", "strategy.evaluate=vote", says=says)
    assert outcome.selected == ["0.0"]
