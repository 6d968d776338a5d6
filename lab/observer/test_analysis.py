"""The analysis must catch each way in which a history can break a guarantee."""

import unittest
from xml.etree import ElementTree

from .analysis import IncompleteHistoryError, Report, Verdict, report
from .history import (
    Address,
    Answer,
    Asked,
    Connection,
    Disturbance,
    Ended,
    Event,
    Member,
    Ping,
    Pong,
    Session,
    Started,
    Write,
    decode,
    encode,
)
from .picture import picture
from .timeline import timeline

VIP, OTHER = "192.0.2.50", "2001:db8::50"


def add(at: float, node: str, address: str = VIP, interface: int = 2) -> Address:
    return Address(at, node, interface, address, present=True)


def drop(at: float, node: str, interface: int = 2) -> Address:
    return Address(at, node, interface, VIP, present=False)


def history(*events: Event) -> list[Event]:
    """n1 has the VIP at the start."""
    return [add(0, "n1"), Started(0, [VIP, OTHER]), *events, Ended(100)]


def judge(*events: Event) -> Report:
    return report(history(*events))


class Addresses(unittest.TestCase):
    def test_a_refresh_is_no_change(self) -> None:
        seen = judge(add(1, "n1"), add(2, "n1"))
        self.assertEqual((seen.removals, seen.addresses[VIP].carriers), (0, ["n1"]))

    def test_a_removal_counts_though_the_address_is_back_at_once(self) -> None:
        seen = judge(drop(1, "n1"), add(1, "n1"))
        self.assertEqual((seen.removals, seen.addresses[VIP].carriers), (1, ["n1", "n1"]))

    def test_order_tells_a_handover_from_an_overlap_at_the_same_instant(self) -> None:
        self.assertEqual(judge(drop(1, "n1"), add(1, "n2")).overlaps, 0)
        self.assertEqual(judge(add(1, "n2"), drop(1, "n1")).overlaps, 1)

    def test_an_overlap_that_was_there_from_the_start_counts(self) -> None:
        seen = report([add(0, "n2"), *history()])
        self.assertEqual((seen.overlaps, seen.addresses[VIP].holders), (1, ["n1", "n2"]))

    def test_a_copy_left_on_another_interface_overlaps(self) -> None:
        seen = judge(add(1, "n1", interface=3), drop(2, "n1"), add(3, "n2"))
        self.assertEqual(seen.overlaps, 1)

    def test_different_addresses_do_not_overlap(self) -> None:
        self.assertEqual(judge(add(1, "n2", OTHER)).overlaps, 0)

    def test_an_overlap_lasts_until_one_node_is_left_or_the_history_ends(self) -> None:
        seen = judge(add(1, "n2"), drop(3, "n1"), add(90, "n3")).addresses[VIP]
        self.assertEqual((seen.overlap_s, seen.arrived_at), (12, 90))
        self.assertIsNone(judge(add(1, "n1")).addresses[VIP].arrived_at)

    def test_the_picture_is_red_on_both_nodes_of_an_overlap_and_keeps_text_as_text(self) -> None:
        def red_bars(*events: Event) -> int:
            svg = picture("a < b", [("c & d", history(Disturbance(1, 2), *events))])
            return len(ElementTree.fromstring(svg).findall("*[@fill='#c62828']")) - 1  # the legend

        self.assertEqual(red_bars(add(1, "n2"), drop(2, "n1")), 2)
        self.assertEqual(red_bars(drop(1, "n1"), add(2, "n2")), 0)

    def test_the_timeline_names_the_broken_guarantee(self) -> None:
        self.assertEqual(
            timeline(history(add(1, "n2")))[2:4],
            [
                f"00:00:01.000000  n2 adds {VIP}  in more than one kernel: n1, n2",
                f"00:00:01.000000  SINGLE HOLDER BROKEN: {VIP} was on two nodes at once",
            ],
        )


def asked(*answerers: str, every: float = 0.005) -> list[Event]:
    """Each argument is one question, and has the numbers of the nodes that answered it."""
    answers = [
        Answer(1 + question * every, VIP, f"n{number}", question)
        for question, numbers in enumerate(answerers)
        for number in numbers
    ]
    return [*answers, Asked(2, len(answerers))]


class Answers(unittest.TestCase):
    def test_a_handover_between_two_questions_is_no_overlap(self) -> None:
        seen = judge(*asked("1", "1", "2", "2")).addresses[VIP]
        self.assertEqual((seen.answering_overlaps, seen.answerers), (0, ["n1", "n2"]))

    def test_two_answers_to_one_question_overlap(self) -> None:
        self.assertEqual(judge(*asked("1", "12", "2")).answering_overlaps, 1)
        self.assertEqual(judge(*asked("1", "21", "12", "1", every=1)).answering_overlaps, 1)

    def test_nodes_that_answer_in_turn_overlap(self) -> None:
        self.assertEqual(judge(*asked("1", "2", "1", "2")).answering_overlaps, 1)

    def test_an_address_may_move_away_and_back(self) -> None:
        seen = judge(*asked(*"11222222", "", *"11")).addresses[VIP]
        self.assertEqual((seen.answering_overlaps, seen.answerers), (0, ["n1", "n2", "n1"]))

    def test_an_overlap_counts_after_a_third_node_has_come_and_gone(self) -> None:
        self.assertEqual(judge(*asked("1", "12", "1", "13", every=1)).answering_overlaps, 2)

    def test_an_answer_that_is_heard_late_or_twice_belongs_to_its_question(self) -> None:
        first, second, end = asked("1", "2")
        self.assertEqual(judge(first, second, first, end).answering_overlaps, 0)
        self.assertEqual(judge(first, second, Answer(1, VIP, "n3", 0), end).answering_overlaps, 1)

    def test_answers_for_different_addresses_do_not_overlap(self) -> None:
        self.assertEqual(judge(Answer(1, OTHER, "n2", 0), *asked("1")).answering_overlaps, 0)

    def test_a_question_with_no_answer_is_reported_wherever_it_falls(self) -> None:
        def unanswered(*answerers: str) -> list[tuple[float, float]]:
            return judge(*asked(*answerers, every=0.25)).addresses[VIP].unanswered

        self.assertEqual(unanswered("1", "2"), [])
        self.assertEqual(unanswered("1", "", "1"), [(1, 1.5)])
        self.assertEqual(unanswered("", "1", ""), [(0, 1.25), (1.25, 2)])
        self.assertEqual(unanswered(""), [(0, 2)])

    def test_the_timeline_blames_two_answers_and_not_a_fenced_copy(self) -> None:
        def is_blamed(*answerers: str) -> bool:
            return f"BROKEN: {VIP}" in "".join(timeline(history(add(1, "n2"), *asked(*answerers))))

        self.assertEqual((is_blamed("1", "2"), is_blamed("1", "12")), (False, True))


class SingleHolder(unittest.TestCase):
    def verdict(self, *events: Event) -> Verdict:
        return judge(*events).addresses[VIP].single_holder

    def test_a_handover_keeps_it_whether_or_not_the_nodes_were_asked(self) -> None:
        for questions in ([], asked("1", "", "2")):
            self.assertEqual(self.verdict(drop(1, "n1"), add(1, "n2"), *questions), Verdict("kept"))

    def test_with_no_questions_the_briefest_second_copy_breaks_it(self) -> None:
        for questions in ([], asked()):
            self.assertEqual(
                self.verdict(add(1, "n2"), drop(1, "n1"), *questions),
                Verdict("broken", "was on two nodes at once", 1),
            )

    def test_a_second_copy_that_is_silent_keeps_it_only_behind_a_fence(self) -> None:
        self.assertEqual(self.verdict(add(1, "n2"), *asked("1", "2")).state, "kept_if_fenced")

    def test_two_answers_break_it_whatever_the_kernels_had(self) -> None:
        for copies in ([], [add(1, "n2")]):
            self.assertEqual(
                self.verdict(*copies, *asked("1", "12", every=1)),
                Verdict("broken", "was answered for by two nodes at once", 2),
            )

    def test_questions_that_nobody_answers_excuse_nothing(self) -> None:
        for copies in ([], [add(1, "n2")]):
            self.assertEqual(self.verdict(*copies, *asked("", "")).state, "broken")

    def test_each_address_has_its_own_verdict(self) -> None:
        def states(*events: Event) -> list[str]:
            return [it.single_holder.state for it in judge(*events).addresses.values()]

        self.assertEqual(states(add(1, "n2")), ["broken", "kept"])
        self.assertEqual(states(*asked("1")), ["kept", "broken"])


class Clients(unittest.TestCase):
    def test_a_duplicate_answer_does_not_make_up_for_a_lost_one(self) -> None:
        seen = judge(Ping(1, VIP, 0), Pong(1, VIP, 0), Pong(1, VIP, 0), Ping(2, VIP, 1))
        self.assertEqual((seen.pings_sent, seen.pings_lost), (2, 1))

    def test_a_late_answer_is_a_gap_and_no_loss(self) -> None:
        seen = judge(Ping(1, VIP, 0), Pong(1, VIP, 0), Ping(1.1, VIP, 1), Pong(3, VIP, 1))
        self.assertEqual((seen.longest_gap_ms, seen.pings_lost), (1900, 0))

    def test_silence_at_either_end_is_a_gap(self) -> None:
        first, last = Ping(1, VIP, 0), Ping(4, VIP, 1)
        self.assertEqual(judge(first, Pong(1, VIP, 0), last).longest_gap_ms, 3000)
        self.assertEqual(judge(first, last, Pong(4, VIP, 1)).longest_gap_ms, 3000)
        self.assertEqual(judge(first, last).longest_gap_ms, 3000)

    def test_one_address_does_not_answer_for_another(self) -> None:
        self.assertEqual(judge(Ping(1, VIP, 0), Pong(1, OTHER, 0)).pings_lost, 1)

    def test_a_round_trip_is_from_a_ping_to_its_own_answer(self) -> None:
        seen = judge(Ping(1, VIP, 0), Ping(1.1, VIP, 1), Pong(1.2, VIP, 1), Pong(1.3, VIP, 0))
        self.assertEqual(
            seen.addresses[VIP].round_trip_ms, {"least": 100, "median": 200, "most": 300}
        )

    def test_a_connection_that_was_never_held_has_not_survived(self) -> None:
        seen = judge(Session(9, VIP, survived=False)).addresses
        self.assertEqual((seen[VIP].session_survived, seen[OTHER].session_survived), (False, None))

    def test_connections_are_counted_by_outcome(self) -> None:
        seen = judge(Connection(1, VIP, "refused"), Connection(2, VIP, "served"))
        self.assertEqual(
            seen.addresses[VIP].connections, {"served": 1, "refused": 1, "broken": 0, "timeout": 0}
        )


class Etcd(unittest.TestCase):
    def test_restarts_in_turn_are_one_member_down(self) -> None:
        seen = judge(Member(1, "n1", False), Member(2, "n1", True), Member(2, "n2", False))
        self.assertEqual((seen.most_members_down, seen.member_outages), (1, {"n1": 1, "n2": 1}))

    def test_the_briefest_simultaneous_restart_is_two(self) -> None:
        seen = judge(Member(1, "n1", False), Member(2, "n2", False), Member(2, "n1", True))
        self.assertEqual(seen.most_members_down, 2)

    def test_unwatched_members_are_not_reported_as_up(self) -> None:
        self.assertIsNone(judge().most_members_down)

    def test_a_failed_write_counts(self) -> None:
        seen = judge(Write(1, True), Write(2, False), Write(3, True))
        self.assertEqual((seen.writes_acknowledged, seen.writes_failed), (2, 1))


class Recording(unittest.TestCase):
    def test_a_history_that_was_cut_short_is_refused(self) -> None:
        for events in ([], history()[:-1], [Ended(1)]):
            with self.assertRaises(IncompleteHistoryError):
                report(events)

    def test_a_half_written_line_is_left_out(self) -> None:
        events = history(Ping(1, VIP, 0), Member(1, "n1", False))
        self.assertEqual(decode("".join(map(encode, events)) + '{"kind": "Pi'), events)
