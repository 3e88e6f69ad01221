"""Uses the flame graph's page as a person would, and reads its pixels and its text."""
import pathlib
import subprocess
import tempfile
import unittest

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import chromium

HOSTILE = "</script><img src=x onerror=document.title='owned'><!--&\"PROFILE_DATA"
ROW_HEIGHT = 18
BLUE, MIDDLE, ORANGE, GREY = "#4f93d2", "#f8f0c0", "#e8703a", "#b4b4b4"


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    return b"".join(varint(tag << 3) + varint(value) if isinstance(value, int)
                    else varint(tag << 3 | 2) + varint(len(value)) + value for tag, value in fields)


def stored_profile(rows, events=("cycles", "instructions")):
    """One second of a group, as docs/pprof.md says. A sample is 1,000 of either."""
    strings = [""]

    def text(string):
        strings.append(string)
        return len(strings) - 1

    names = sorted({name for stack in rows for name in stack.split(";")})
    fields = [(1, message((1, text(event)), (2, text("count")))) for event in events]
    for number, name in enumerate(names, 1):
        fields += [(5, message((1, number), (2, text(name)))), (4, message((1, number), (4, message((1, number)))))]
    for stack, counts in rows.items():
        labels = [message((1, text("samples_of_" + event)), (3, count)) for event, count in zip(events, counts)]
        fields.append((2, message(*[(1, names.index(name) + 1) for name in reversed(stack.split(";"))],
                                  *[(2, 1000 * count) for count in counts], *[(3, label) for label in labels])))
    comments = ["pmuagent format version 1", '#pmuagent run {"duration_ns":1000000000,"target":"a test"}']
    for number, event in enumerate(events):
        total = 1000 * sum(counts[number] for counts in rows.values())
        comments += [f'#pmuagent event {{"id":{number},"origin":{number},"name":"{event}","meaning":"{event}",'
                     '"status":"ok","has_stacks":true,"duration_ns":1000000000}',
                     f'#pmuagent column {{"id":{number},"type":"{event}","sum":{total}}}']
    fields += [(13, text(comment)) for comment in comments] + [(14, text("cycles"))]
    return message(*fields, *[(6, string.encode()) for string in strings])


class PageTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = pathlib.Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        now = {"main;fast;copy": (1000, 7900), "main;rare": (20, 20), "main;slow;copy": (2980, 80),
               "main;slow;" + HOSTILE: (4000, 0)}
        base = {"main;fast;copy": (4000, 7900), "main;rare": (22, 20), "main;slow;copy": (2980, 80)}
        (cls.folder / "now.pb").write_bytes(stored_profile(now))
        (cls.folder / "base.pb").write_bytes(stored_profile(base))
        waits = {"main;nap;schedule_[k]": (1, 90), "main;work;copy_[k]": (99, 10)}
        (cls.folder / "waits.pb").write_bytes(stored_profile(waits, ("cycles", "wait")))
        for arguments in ("now.pb -o now.html -o now.svg", "now.pb --base base.pb -o change.html -o change.svg",
                          "waits.pb --value wait -o waits.html",
                          "now.pb -M work=instructions/(2*cycles) --value work -o metric.html"):
            subprocess.run(["pmuagent", "report", *arguments.split()], cwd=cls.folder, check=True)
        cls.browser = cls.enterClassContext(chromium.start())

    def setUp(self):
        self.open("now.html")

    def tearDown(self):
        self.assertEqual([entry for entry in self.browser.get_log("browser") if entry["level"] == "SEVERE"], [])

    def open(self, name):
        self.browser.get((self.folder / name).as_uri())

    def find(self, name):
        return self.browser.find_element(By.ID, name)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def point_at(self, share, row):
        box = self.find("canvas").rect
        actions = ActionChains(self.browser, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(
            int(box["x"] + share * (box["width"] - 4)), int(box["y"] + (row + 0.5) * ROW_HEIGHT))
        return actions

    def details_at(self, share, row):
        self.point_at(share, row).perform()
        return self.find("details").text

    def pixel_at(self, share, row):
        return self.browser.execute_script(
            "const c = document.getElementById('canvas');"
            "return [...c.getContext('2d').getImageData((c.width - 4) * arguments[0], arguments[1], 1, 1).data]",
            share, row * ROW_HEIGHT + 2)

    def colour_at(self, share, row):
        return "#%02x%02x%02x" % tuple(self.pixel_at(share, row)[:3])

    def functions(self):
        return [cell.text for cell in self.browser.find_elements(By.CSS_SELECTOR, "#functions td:last-child")]

    def test_hovering_gives_every_member_and_ratio(self):
        self.assertRegex(self.details_at(0.06, 2),
                         r"^fast\n.*\ncycles 1.00M 12.50% 1000 0\ninstructions 7.90M 98.75% 7900 0\nIPC 7.90")

    def test_colour_is_the_ratio(self):
        self.assertEqual([self.colour_at(*place) for place in ((0.5, 1), (0.1, 2), (0.1262, 2), (0.9, 2))],
                         [MIDDLE, BLUE, GREY, ORANGE])
        self.assertRegex(self.find("legend").text, r"^≥ 2.83\s.*\s*(\S+\s)*≤ 0.35\stoo few samples")

    def test_a_metric_is_a_column_and_the_colour(self):
        self.open("metric.html")
        self.assertRegex(self.details_at(0.06, 2), r"(?s)^fast\n.*\nwork 3.95")
        self.assertEqual([self.colour_at(*place) for place in ((0.5, 1), (0.1, 2), (0.9, 2))], [MIDDLE, ORANGE, BLUE])
        self.press("h")
        self.assertIn("work", self.find("functions").text)

    def test_switching_events_changes_the_widths(self):
        self.assertRegex(self.details_at(0.5, 2), "^slow")
        Select(self.find("width")).select_by_visible_text("instructions")
        self.assertRegex(self.details_at(0.51, 2), "^fast")

    def test_zoom(self):
        self.point_at(0.06, 2).click().perform()
        self.assertIn("fast: 1.00M of cycles (12.50%)", self.find("status").text)
        self.assertRegex(self.details_at(0.9, 3), "^copy\n.*\ncycles 1.00M")
        self.find("reset").click()
        self.assertRegex(self.details_at(0.9, 3), "^copy\n.*\ncycles 2.98M")

    def test_search_counts_a_stack_once_and_fades_the_rest(self):
        self.press("/", "/COPY|fast/")
        self.assertEqual(self.find("matches").text, "49.75% of cycles")
        self.assertEqual(self.pixel_at(0.9, 3)[3], 255)
        self.assertLess(self.pixel_at(0.9, 2)[3], 100)

    def test_keyboard_and_inverted_view(self):
        self.press(Keys.DOWN, Keys.DOWN, Keys.LEFT, Keys.LEFT, Keys.ENTER)
        self.assertRegex(self.find("status").text, "^fast")
        self.press("i", Keys.DOWN, Keys.RIGHT)
        self.assertRegex(self.find("details").text, "^copy\n.*\ncycles 3.98M")
        self.press(Keys.DOWN)
        self.assertRegex(self.find("details").text, "^slow\n.*\ncycles 2.98M")

    def test_the_histogram_sorts(self):
        self.press("h")
        self.assertEqual(self.functions()[:3], [HOSTILE, "copy", "rare"])
        self.browser.find_elements(By.CSS_SELECTOR, "#functions button")[5].click()
        self.assertEqual(self.functions()[:3], ["main", "copy", "fast"])

    def test_a_wait_belongs_to_the_function_that_entered_the_kernel(self):
        self.open("waits.html")
        self.press("h")
        self.assertEqual(self.functions()[:2], ["nap", "work"])
        self.press("w")
        self.assertEqual(self.functions()[:2], ["copy_[k]", "schedule_[k]"])

    def test_a_hostile_name_stays_text(self):
        self.assertEqual(self.details_at(0.3, 3).split("\n")[0], HOSTILE)
        self.point_at(0.3, 3).click().perform()
        self.press("h")
        self.assertEqual(self.browser.find_elements(By.TAG_NAME, "img"), [])
        self.assertEqual(self.browser.title, "1.00 s of a test")
        self.open("now.svg")
        self.assertIn(HOSTILE, [label.text for label in self.browser.find_elements(By.TAG_NAME, "text")])

    def test_light_and_dark(self):
        def background():
            return self.browser.find_element(By.TAG_NAME, "body").value_of_css_property("background-color")

        self.assertIn("255, 255, 255", background())
        self.press("t")
        self.assertIn("21, 23, 28", background())

    def test_a_comparison_colours_changes_and_greys_noise(self):
        self.open("change.html")
        self.assertEqual([self.colour_at(*place) for place in ((0.1, 2), (0.9, 2), (0.9, 3))], [BLUE, ORANGE, GREY])
        self.assertRegex(self.details_at(0.06, 2), r"4.00M/s 1.00M/s -75.0%\n.* ~\+0.0%\nIPC .* \+300.0%")

    def test_the_svg_has_the_same_colours(self):
        for name, expected in (("now.svg", [BLUE, GREY, ORANGE]), ("change.svg", [BLUE, GREY, ORANGE])):
            self.open(name)
            fills = dict(self.browser.execute_script(
                "return [...document.querySelectorAll('g')].map("
                "(g) => [g.firstChild.textContent.split('\\n')[0], g.children[1].getAttribute('fill')])"))
            self.assertEqual([fills["fast"], fills["rare"], fills["slow"]], expected)


if __name__ == "__main__":
    unittest.main()
