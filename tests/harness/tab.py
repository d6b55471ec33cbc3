"""The flame graph page in a browser's tab, driven by the mouse and the keys."""

import itertools

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from dotnet_bpf.report.flamegraph import page
from dotnet_bpf.report.style import Style

ROW, STRIP = 18, 26  # heights, in pixels


class Tab:
    def __init__(self, driver, folder):
        self.driver = driver
        self._files = (folder / f"page{number}.html" for number in itertools.count())

    def open(self, *profiles, view=""):
        self.load(page.write(profiles, Style()), view)

    def compare(self, before, after):
        self.load(page.write_difference(before, after, Style()))

    def load(self, html, view=""):
        """Each load is of a new file, as it is for a colleague who was sent one."""
        (file := next(self._files)).write_bytes(html)
        self.html = html
        if view:
            self.driver.get("about:blank")  # geckodriver waits for no load between two URLs with the same fragment
        self.driver.get(f"{file.as_uri()}#{view}" if view else file.as_uri())
        self._watch()

    def reload(self):
        assert self.errors() == []
        self.driver.refresh()
        self._watch()

    def _watch(self):
        self.run("window.errors = []; addEventListener('error', (event) => errors.push(event.message))")

    def errors(self):
        logged = self.driver.get_log("browser") if self.driver.name == "chrome" else []  # Firefox keeps no log
        return logged + self.run("return window.errors ?? []")

    def travel(self, steps):
        """Back or Forward."""
        script = "addEventListener('popstate', () => arguments[1](), {once: true}); history.go(arguments[0])"
        self.driver.execute_async_script(script, steps)

    def resize(self, width, height=800, scale=1):
        """Chromium only. A scale of 2 is a zoom of 200% in a window that is twice as large."""
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.settle()

    @property
    def view(self):
        return self.driver.current_url.partition("#")[2]

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self.find(selector).text

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)", selector)

    def click(self, selector):
        self.find(selector).click()

    def choose(self, key, value):
        Select(self.find(f"#filter-{key}")).select_by_value(value)

    def show_list(self, name):
        """Chooses the table's rows, and gives the keys back to the graph."""
        Select(self.find("#list")).select_by_value(name)
        self.run("document.getElementById('graph').focus()")

    def rows(self):
        cells = "return [...document.querySelectorAll('tbody tr')].map(row => [...row.cells].map(c => c.textContent))"
        return self.run(cells)

    def names(self):
        return self.texts("td.name bdi")

    def click_row(self, name):
        self.click(f'td.name[title="{name}"]')

    def settle(self):
        self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")

    def point(self, across, row, click=False):
        """Moves to a fraction of the graph's width, and returns what the page says is there."""
        actions = ActionChains(self.driver, duration=0)
        x, y = self._place("#canvas", across, (row + 0.5) * ROW)
        actions.w3c_actions.pointer_action.move_to_location(x + 1, y).move_to_location(x, y)
        (actions.click() if click else actions).perform()
        return self.text("#status")

    def click_at(self, x, y):
        """Clicks at a place in the window, without scrolling to anything."""
        actions = ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(int(x), int(y))
        actions.click().perform()

    def area(self, selector):
        """Its place in the window."""
        self.settle()
        return self.run("return arguments[0].getBoundingClientRect().toJSON()", self.find(selector))

    def drag(self, start, end, strip=0, release=True):
        """From one fraction of a strip's width to another."""
        first, last = (self._place("#strips", across, (strip + 0.5) * STRIP) for across in (start, end))
        actions = ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(*first).pointer_down().move_to_location(*last)
        (actions.release() if release else actions).perform()

    def _place(self, selector, across, down):
        self.settle()
        area = self.find(selector).rect
        return int(area["x"] + across * area["width"]), int(area["y"] + down)

    def press(self, *keys, shift=False):
        actions = ActionChains(self.driver)
        if shift:
            actions.key_down(Keys.SHIFT).send_keys(*keys).key_up(Keys.SHIFT)
        else:
            actions.send_keys(*keys)
        actions.perform()
        return self.text("#status")

    def search(self, query):
        """Types a query, leaves the box, and returns what the page says of the matches."""
        self.press("/", query, Keys.DOWN)
        return self.text("#matched")

    def colour(self, across, row):
        return self.pixels("#canvas", across, row * ROW + 1)[0]

    def pixels(self, selector, across, y, count=1):
        self.settle()
        script = """const [canvas, across, y, count] = arguments;
            return [...canvas.getContext('2d').getImageData(across * canvas.width, y, count, 1).data]"""
        data = self.run(script, self.find(selector), across, y, count)
        return [tuple(data[at : at + 3]) for at in range(0, len(data), 4)]

    def painted_labels(self):
        """The text that the graph writes into its frames."""
        script = """const done = arguments[0], texts = [];
            const {prototype} = CanvasRenderingContext2D, {fillText} = prototype;
            prototype.fillText = (text) => texts.push(text);
            document.getElementById('graph').dispatchEvent(new Event('scroll'));
            requestAnimationFrame(() => { prototype.fillText = fillText; done(texts); });"""
        self.settle()
        return self.driver.execute_async_script(script)
