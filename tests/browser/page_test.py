"""Uses the flame graph's page as a person would, and reads its pixels and its text."""
import pathlib
import re
import subprocess
import tempfile
import unittest

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import chromium
from stored_profiles import stored_profile

HOSTILE = "</script><img src=x onerror=document.title='owned'><!--&\"PROFILE_DATA"
ROW_HEIGHT = 18
BLUE, MIDDLE, ORANGE, GREY = "#4f93d2", "#f8f0c0", "#e8703a", "#b4b4b4"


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
        deep = ";".join(f"level{number}" for number in range(120))
        (cls.folder / "deep.folded").write_text(f"app;{deep};needle 1\napp;{deep};hay 999\napp;needle 500\n")
        (cls.folder / "less.folded").write_text("app;needle 500\n")
        slots = ("front", "wrong", "back", "useful")
        limits = {"main;loads": (100, 100, 7000, 800), "main;adds": (100, 100, 800, 7000)}
        (cls.folder / "slots.pb").write_bytes(stored_profile(limits, slots))
        names = ("frontend_bound", "bad_speculation", "backend_bound", "retiring")
        shares = ",".join(f"{name}={slot}/({'+'.join(slots)})" for name, slot in zip(names, slots))
        subprocess.run("pmuagent --timeline -e cpu-clock -F 499 -o stalls.pb.gz -- suspect stalls 600".split(),
                       cwd=cls.folder, check=True)
        sources = pathlib.Path(__file__).resolve().parents[1] / "workloads"
        for arguments in ("deep.folded -o deep.html", "deep.folded --base less.folded -o more.html",
                          f"slots.pb -M {shares} -o slots.html", "stalls.pb.gz --no-inline -o bare.html",
                          f"stalls.pb.gz --source --source-dir {sources} -o stalls.html",
                          "now.pb -o now.html -o now.svg", "now.pb --base base.pb -o change.html -o change.svg",
                          "waits.pb --value wait -o waits.html",
                          "now.pb -M work=instructions/(2*cycles) --value work -o metric.html"):
            subprocess.run(["pmuagent", "report", *arguments.split()], cwd=cls.folder, check=True)
        cls.browser = cls.enterClassContext(chromium.start())

    def setUp(self):
        self.open("now.html")

    def tearDown(self):
        self.assertEqual([entry for entry in self.browser.get_log("browser") if entry["level"] == "SEVERE"], [])

    def open(self, name):
        self.browser.get("about:blank")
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
        self.press("/", "nap")
        self.browser.find_element(By.CSS_SELECTOR, "#functions .name").click()
        self.assertRegex(self.find("panel").text, r"wait 90000 90.00% 90 90000")

    def test_a_name_says_how_many_threads_it_adds_up(self):
        program = "import threading, time\nfor _ in range(10): threading.Thread(target=time.sleep, args=(0.3,)).start()"
        subprocess.run([*"pmuagent -e cpu-clock --off-cpu --value off-cpu -o threads.html -- python3 -c".split(),
                        program], cwd=self.folder, check=True)
        self.open("threads.html")
        self.assertRegex(self.details_at(0.5, 1), r"(?s)^python3\n.*\nThe sum of 11 threads\.$")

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

    def until(self, condition):
        WebDriverWait(self.browser, 10).until(lambda _: condition())

    def controls(self):
        return (Select(self.find("view")).first_selected_option.text,
                Select(self.find("width")).first_selected_option.text,
                self.find("search").get_attribute("value"), self.find("status").text.split(":")[0])

    def test_the_address_keeps_the_view_through_reload_back_and_forward(self):
        self.point_at(0.06, 2).click().perform()
        self.press("w", "/", "co", "py")
        last = ("Flame graph", "instructions", "copy", "fast")
        self.assertEqual(self.controls(), last)
        self.browser.refresh()
        self.assertEqual(self.controls(), last)
        for expected in (("Flame graph", "instructions", "", "fast"), ("Flame graph", "cycles", "", "fast"),
                         ("Flame graph", "cycles", "", "all")):
            self.browser.back()
            self.until(lambda: self.controls() == expected)
        self.browser.forward()
        self.until(lambda: self.controls()[3] == "fast")
        self.assertRegex(self.details_at(0.9, 3), "^copy\n.*\ncycles 1.00M")

    def test_a_damaged_address_gives_the_first_view(self):
        self.browser.get((self.folder / "now.html").as_uri() + "#view=x&size=99&colour=-1&zoom=900.x&from=1&function=y")
        self.browser.refresh()
        self.assertEqual(self.controls(), ("Flame graph", "cycles", "", "all"))

    def test_search_steps_to_a_match_that_is_out_of_view(self):
        self.open("deep.html")
        self.press("/", "needle")
        self.assertEqual(self.find("places").text, "in 2 places, 1 out of view")
        self.press(Keys.ENTER, Keys.ENTER)
        self.assertRegex(self.find("places").text, "^match 2 of 2")
        self.until(lambda: re.match("needle\n.*\nsamples 1 ", self.find("details").text))

    def test_zooming_out_of_a_deep_frame_scrolls_back_and_the_details_follow_a_scroll(self):
        self.open("deep.html")
        self.assertRegex(self.details_at(0.1, 4), "^level2\n")
        self.browser.execute_script("document.getElementById('scroller').scrollTop = 50 * arguments[0]", ROW_HEIGHT)
        self.until(lambda: self.find("details").text.startswith("level52\n"))
        self.point_at(0.1, 20).click().perform()
        self.assertRegex(self.details_at(0.9, 3), "^level68\n")
        self.press(Keys.ESCAPE)
        self.assertRegex(self.details_at(0.1, 1), "^app\n")

    def test_the_panel_has_callers_and_callees_and_leads_on(self):
        self.press(Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.RIGHT, "s")
        self.assertRegex(self.find("callers").text, "2.98M 37.25% 80000 1.00% slow\n1.00M 12.50% 7.90M 98.75% fast")
        self.find("callers").find_elements(By.TAG_NAME, "button")[1].click()
        self.assertRegex(self.find("callees").text, "1.00M 12.50% 7.90M 98.75% copy$")

    def test_a_name_can_be_copied(self):
        self.press(Keys.DOWN, Keys.DOWN, "y", "/")
        ActionChains(self.browser).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
        self.assertEqual(self.find("search").get_attribute("value"), "slow")

    def test_the_keyboard_keeps_its_focus(self):
        self.press(Keys.DOWN, Keys.ENTER)
        self.find("reset").click()
        self.press(Keys.DOWN, Keys.DOWN)
        self.assertRegex(self.find("status").text, "^slow")
        self.press("h")
        self.assertEqual(self.browser.switch_to.active_element, self.find("functions"))
        self.press(Keys.TAB, Keys.TAB, Keys.ENTER)
        self.assertEqual(self.browser.switch_to.active_element, self.find("column-1"))

    def test_a_comparison_has_the_process_and_leads_to_the_cause(self):
        self.open("more.html")
        self.assertRegex(self.details_at(0.5, 1), "^app\n")
        self.open("change.html")
        self.press("h")
        self.assertEqual(set(self.functions()[:2]), {HOSTILE, "slow"})
        self.assertRegex(self.find("functions").text, r"- \+4.00M \(\+134.2%\) .* slow")

    def test_the_timeline_opens_a_stall_alone(self):
        self.open("bare.html")
        self.press("h")
        self.assertEqual(self.functions()[0], "steady")
        next(option for option in Select(self.find("unusual")).options if "hiccup" in option.text).click()
        self.browser.refresh()
        self.assertEqual(self.functions()[0], "hiccup")
        width = self.find("strip").rect["width"]
        ActionChains(self.browser).move_to_element_with_offset(self.find("strip"), 2 - width / 2, 0).click_and_hold() \
            .move_by_offset(width / 10, 0).release().perform()
        self.assertRegex(self.find("range").text, r"^0 s to 0\.\d s")
        self.assertNotIn("hiccup", self.functions())

    def test_the_source_has_each_lines_counts_unless_it_is_left_out(self):
        for name, expected in (("stalls.html", r"(3[01]\d|2[89]\d) ms \d+\s+KEEP void hiccup"),
                               ("bare.html", r"for its text, write the page with --source\)\n(?s:.*)\d ms")):
            self.open(name)
            self.press("h", "/", "hiccup")
            self.browser.find_element(By.CSS_SELECTOR, "#functions .name").click()
            self.assertRegex(self.find("source").text, expected)

    def test_top_down_colours_by_what_limits_a_frame(self):
        self.open("slots.html")
        Select(self.find("colour")).select_by_visible_text("top-down: what limits it")
        self.assertEqual([self.colour_at(0.2, 2), self.colour_at(0.8, 2)], [BLUE, ORANGE])

    def test_nothing_leaves_a_narrow_window(self):
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride",
                                     {"width": 400, "height": 700, "deviceScaleFactor": 1, "mobile": False})
        self.addCleanup(self.browser.execute_cdp_cmd, "Emulation.clearDeviceMetricsOverride", {})
        self.open("stalls.html")
        self.press(Keys.DOWN, "s")
        for name in ("scroller", "panel", "strip", "search", "reset", "legend"):
            box = self.find(name).rect
            self.assertLessEqual(box["x"] + box["width"], 400, name)
            self.assertLessEqual(box["y"] + box["height"], 700, name)
        self.assertGreater(self.find("scroller").rect["height"], 5 * ROW_HEIGHT)

    def test_the_svg_has_the_same_colours(self):
        for name, expected in (("now.svg", [BLUE, GREY, ORANGE]), ("change.svg", [BLUE, GREY, ORANGE])):
            self.open(name)
            fills = dict(self.browser.execute_script(
                "return [...document.querySelectorAll('g')].map("
                "(g) => [g.firstChild.textContent.split('\\n')[0], g.children[1].getAttribute('fill')])"))
            self.assertEqual([fills["fast"], fills["rare"], fills["slow"]], expected)
