"""The reports at 100,000 distinct stacks, some 600 frames deep: CPU time to write each, and the page's response.

Then the page of a ten-minute timeline, which has to open in 2 s.
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from dotnet_bpf.report.flamegraph import page
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.writers import WRITERS
from harness import profiles, viewers

OPEN_WITHIN_MS = 2000

# Each is timed up to the end of the drawing that it causes.
ACTIONS = {
    "redraw": "",
    "zoom": "zoom(widestChild(widestChild(flames.root)))",
    "search": "go({zoom: '', search: 'Type12'})",
    "reverse": "go({reverse: '1'})",
    "scroll to the deepest frame": "flames.draw(); flames.scroller.scrollTop = 1e6",
    "callers of a method": "showCallersOf(widestChild(flames.root))",
}
TIMELINE_ACTIONS = {
    "select a stretch": "go({time: '100-400'})",
    "choose a thread": "go({thread: '.NET TP Worker (tid 7)'})",
    "switch the event": "go({event: 'alloc'})",
}


def main():
    profile = profiles.large()
    print(f"{len(profile.stacks):,} stacks, {sum(map(len, profile.stacks)):,} frames")
    written = {
        name: measure_writing(name, lambda write=writer.write: b"".join(write([profile], Style())))
        for name, writer in WRITERS.items()
        if writer.write
    }
    measure_page(written["html"], ACTIONS)

    events = profiles.long_timeline()
    weights = sum(len(stacks) for event in events for stacks in event.by_labels.values())
    print(f"\nTen minutes of {len(events)} events: {weights:,} weights by stack, thread and slice")
    if measure_page(measure_writing("html", lambda: page.write(events, Style())), TIMELINE_ACTIONS) > OPEN_WITHIN_MS:
        sys.exit(f"The timeline's page took over {OPEN_WITHIN_MS} ms to open.")


def measure_writing(name, write):
    start = time.process_time()
    data = write()
    print(f"{name:<12}{time.process_time() - start:6.2f} s {len(data) / 2**20:8.1f} MiB")
    return data


def measure_page(html, actions):
    """Returns the time by the clock from the start of the load to the first frame on the screen."""
    with tempfile.TemporaryDirectory() as folder, viewers.chromium() as driver:
        (file := Path(folder, "page.html")).write_bytes(html)
        # A browser that has only just started is still busy with that.
        (warm_up := Path(folder, "small.html")).write_bytes(page.write([profiles.shop()], Style()))
        driver.get(warm_up.as_uri())
        start = browser_cpu_ms(driver)
        driver.get(file.as_uri())
        open_ms = driver.execute_async_script(
            "requestAnimationFrame(() => requestAnimationFrame(() => arguments[0](performance.now())))"
        )
        print(f"{'page: open, by the clock':<36}{open_ms:6.0f} ms")
        print(f"{'page: open, in all processes':<36}{browser_cpu_ms(driver) - start:6.0f} ms")
        driver.execute_cdp_cmd("Performance.enable", {})
        driver.refresh()
        driver.execute_script("flames.draw()")
        print(f"{'page: open':<36}{busy_ms(driver):6.0f} ms")
        for name, action in actions.items():
            start = busy_ms(driver)
            driver.execute_script(f"{action}; flames.draw()")
            print(f"{'page: ' + name:<36}{busy_ms(driver) - start:6.0f} ms")
    return open_ms


def browser_cpu_ms(driver):
    """The CPU time of all the browser's processes so far. Unlike the clock, it hardly grows on a busy machine."""
    processes = psutil.Process(driver.service.process.pid).children(recursive=True)
    return 1000 * sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))


def busy_ms(driver):
    """The CPU time of the page's thread so far."""
    metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")


if __name__ == "__main__":
    main()
