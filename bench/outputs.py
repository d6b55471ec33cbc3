"""The reports at 100,000 distinct stacks, some 600 frames deep: CPU time to write each, and the page's response."""

import tempfile
import time
from pathlib import Path

from dotnet_bpf.report.style import Style
from dotnet_bpf.report.writers import WRITERS
from harness import profiles, viewers

# Each is timed up to the end of the drawing that it causes.
ACTIONS = {
    "redraw": "",
    "zoom": "zoom(widestChild(widestChild(flames.root)))",
    "search": "zoom(flames.root); search('Type12')",
    "reverse": "showLeaves()",
    "scroll to the deepest frame": "flames.draw(); byId('graph').scrollTop = 1e6",
    "callers of a method": "showCallers(frames[widestChild(views.callees).frame].method)",
}


def main():
    profile = profiles.large()
    print(f"{len(profile.stacks):,} stacks, {sum(map(len, profile.stacks)):,} frames")
    written = {}
    for name, writer in WRITERS.items():
        if writer.write:
            start = time.process_time()
            written[name] = b"".join(writer.write([profile], Style()))
            print(f"{name:<12}{time.process_time() - start:6.2f} s {len(written[name]) / 2**20:8.1f} MiB")
    with tempfile.TemporaryDirectory() as folder:
        measure_page(written["html"], Path(folder))


def measure_page(html, folder):
    (page := folder / "page.html").write_bytes(html)
    with viewers.browser() as driver:
        driver.get(page.as_uri())
        driver.execute_cdp_cmd("Performance.enable", {})
        driver.refresh()
        driver.execute_script("flames.draw()")
        print(f"{'page: open':<36}{busy_ms(driver):6.0f} ms")
        for name, action in ACTIONS.items():
            start = busy_ms(driver)
            driver.execute_script(f"{action}; flames.draw()")
            print(f"{'page: ' + name:<36}{busy_ms(driver) - start:6.0f} ms")


def busy_ms(driver):
    """The CPU time of the page's thread so far."""
    metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")


if __name__ == "__main__":
    main()
