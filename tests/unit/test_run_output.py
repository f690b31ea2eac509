"""How `run` merges output and reads lists of hosts, with no processes."""

import collections
import random
from unittest import mock

from absl.testing import parameterized

from collective_strategy.cli import hosts
from collective_strategy.cli.events import Chief, Output
from collective_strategy.cli.screen import View, showing

NAMES = ["rank 0", "rank 1", "rank 2"]


class Recorder:
    terminals = None, None

    def __init__(self):
        self.text = ""

    def write(self, stream, data):
        self.text += data.decode()


def merged(script):
    """Plays (rank, text) pairs, and numbers that are seconds to let pass."""
    console, now = Recorder(), [0.0]
    with mock.patch("time.monotonic", lambda: now[0]), showing(console, View(NAMES), []) as screen:
        screen.post(Chief(NAMES[0]))
        for step in script:
            if isinstance(step, tuple):
                screen.post(Output(NAMES[step[0]], 0, step[1].encode()))
            else:
                now[0] += step
            screen.poll()
        early = console.text
    return early, console.text


def traceback(line, error):
    return f"Traceback (most recent call last):\n  File a.py, line {line}\n    f()\n{error}\n"


def marked(rank, text):
    return "".join(f"[rank {rank}] {line}" for line in text.splitlines(keepends=True))


class RepeatsTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("by_all", [(2, "a\n"), 1, (1, "a\n"), (0, "a\n")], "a\n"),
        ("twice_by_all", [(r, "a\na\n") for r in range(3)], "a\na\n"),
        ("by_some", [(0, "a\n"), (1, "a\n"), 4], "a\n[rank 1] a\n"),
        ("once_more_by_one", [(0, "a\n"), (1, "a\na\n"), (2, "a\n"), 4], "a\n[rank 1] a\n"),
        ("by_slow_workers", [(0, "a\n"), 30, (1, "a\n"), (2, "a\n"), 4], "a\n"),
        ("in_pieces", [(0, "a"), 1, (0, "b\n"), (1, "a"), (1, "b\n"), (2, "ab\n"), 4], "ab\n"),
        ("not_by_one_that_has_ended", [(2, ""), (1, "a\n"), 0.2], "[rank 1] a\n"),
        (
            "after_a_line_of_its_own",
            [(1, "a\n"), 4, *[(r, "a\n") for r in range(3)], 4],
            "[rank 1] a\na\n",
        ),
    )
    def test_a_line_that_is_printed(self, script, expected):
        self.assertEqual(merged(script), (expected, expected))

    @parameterized.parameters((1, "KeyError"), (2, "OSError"), (1, "OSError\n\nIn layer 1"))
    def test_a_traceback_that_differs_is_whole(self, line, error):
        common, own = traceback(1, "OSError"), traceback(line, error)
        _, text = merged([(0, common), (2, common), *[(1, x) for x in own.splitlines(True)], 4])
        second = "" if own.startswith(common) else marked(2, common)  # If all have printed it.
        self.assertEqual(text, common + second + marked(1, own))

    def test_a_dict_that_differs_is_whole(self):
        texts = [f'{{\n  "a": 1,\n  "rank": {rank}\n}}\n' for rank in range(3)]
        _, text = merged([*enumerate(texts), 4])
        self.assertEqual(text, texts[0] + marked(1, texts[1]) + marked(2, texts[2]))

    @parameterized.parameters(range(30))
    def test_nothing_is_lost_or_reordered(self, seed):
        generator = random.Random(seed)
        printed = [[generator.choice(["a", "b", " c", ""]) for _ in range(30)] for _ in NAMES]
        left = [collections.deque("".join(f"{x}\n" for x in lines)) for lines in printed]
        script = []
        while ranks := [rank for rank in range(3) if left[rank]]:
            rank = generator.choice(ranks)
            size = min(generator.randint(1, 9), len(left[rank]))
            script += [(rank, "".join(left[rank].popleft() for _ in range(size)))]
            script += [generator.choice([0, 0, 0.5, 2])] * (script[-1][1][-1] == "\n" or rank > 0)
        lines = merged(script)[1].splitlines()
        for rank in (1, 2):
            shown = [x.removeprefix(f"[rank {rank}] ") for x in lines if f"[rank {rank}]" in x]
            in_order = iter(printed[rank])
            self.assertTrue(all(line in in_order for line in shown))
            for line, count in (
                collections.Counter(printed[rank]) - collections.Counter(shown)
            ).items():
                self.assertLessEqual(count, min(each.count(line) for each in printed))
        self.assertEqual("".join(x for x in lines if x[:1] != "["), "".join(printed[0]))


class HostsTest(parameterized.TestCase):
    @parameterized.parameters(
        "10.0.0.1:4,10.0.0.2:2",
        " 10.0.0.1:4, 10.0.0.2 : 2,",
        "# Two hosts\r\n10.0.0.1 slots=4\r\n\r\n10.0.0.2\tslots = 2 max_slots=8  # small\r\n",
        "10.0.0.1\n10.0.0.2\n10.0.0.1:3\n10.0.0.2",
    )
    def test_ways_to_list_hosts(self, text):
        listed = hosts.parse(text, "-H", hosts.Login())
        self.assertEqual(
            [(h.name, n) for h, n in listed.items()], [("10.0.0.1", 4), ("10.0.0.2", 2)]
        )

    @parameterized.parameters(
        "", "a:0", "a:x", "a:4 b:4", "-oX=1:2", "a;b", "$(a):1", "-l@a", "a:-1"
    )
    def test_a_bad_list_is_refused(self, text):
        with self.assertRaisesRegex(ValueError, "^hosts.txt (has|lists)"):
            hosts.parse(text, "hosts.txt", hosts.Login())

    def test_this_host_needs_no_login_unless_a_user_is_named(self):
        listed = hosts.parse("localhost,127.0.1.1,me@localhost", "-H", hosts.Login(port=2))
        self.assertEqual([host.login for host in listed], [None, None, hosts.Login("me", 2)])

    @parameterized.parameters((2, [2], [1, 1]), (5, [4, 1], [2, 1, 2]), (7, [4, 1, 2], [4, 1, 2]))
    def test_placing_workers(self, workers, filled, spread):
        self.assertEqual(hosts.fill([4, 1, 2], workers), filled)
        self.assertEqual(hosts.spread([4, 1, 2], workers), spread)
