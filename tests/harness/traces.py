"""Chrome traces as Chrome writes them, made from the backtrace and the memory maps of a real C program."""

import json
import shutil

from harness import dotnet, elves

CHAIN = ["report", "ends_in_a_call", "hidden", "main"]  # the leaf first


class Run:
    """One run of a copy of tests/targets/backtrace.c."""

    def __init__(self, folder, *options, name="program", pid=7):
        self.original = dotnet.compile_c("backtrace.c", "-g", *options)
        self.path = shutil.copy(self.original, folder / name)
        self.pid = pid
        addresses, *maps = elves.output_of(self.path).splitlines()
        self.addresses = [int(word, 16) for word in addresses.split()][: len(CHAIN)]
        self.maps = [row.split(None, 5) for row in maps]
        self.regions = regions_of(maps)

    @property
    def own_regions(self):
        return [region for region in self.regions if region["mf"] == str(self.path)]

    def dump(self, **more):
        dumps = {"process_mmaps": {"vm_regions": self.regions}, **more}
        return {"ph": "v", "name": "periodic_interval", "pid": self.pid, "tid": self.pid + 1, "args": {"dumps": dumps}}

    def stack_frames(self, first=0):
        frames = {str(first + i): {"name": f"pc:{address:x}"} for i, address in enumerate(self.addresses)}
        for i in range(len(self.addresses) - 1):
            frames[str(first + i)]["parent"] = first + i + 1
        return frames

    def frames_event(self):
        return {"ph": "M", "name": "stackFrames", "pid": self.pid, "args": {"stackFrames": self.stack_frames()}}

    def events(self):
        return [self.dump(), self.frames_event()]


def regions_of(maps):
    return [_region(*row.split(None, 5)) for row in maps]


def _region(span, permissions, offset, device, inode, path=""):
    start, end = (int(bound, 16) for bound in span.split("-"))
    flags = sum(bit for bit, letter in ((4, "r"), (2, "w"), (1, "x"), (128, "s")) if letter in permissions)
    return {"sa": f"{start:x}", "sz": f"{end - start:x}", "pf": flags, "mf": path}


def write(path, events, **more):
    path.write_text(json.dumps({"traceEvents": events, **more}))
    return path


def frame_names(content):
    """The names in the `stackFrames` events, in order."""
    trace = json.loads(content)
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    tables = (event["args"]["stackFrames"] for event in events if event.get("name") == "stackFrames")
    return [frame["name"] for table in tables for frame in table.values()]


def damaged(trace, random):
    """Changes or removes one value, anywhere in the tree."""
    slots, pending = [], [trace]
    while pending:
        item = pending.pop()
        for key in item if isinstance(item, dict) else range(len(item)):
            slots.append((item, key))
            pending += [item[key]] if isinstance(item[key], dict | list) else []
    item, key = random.choice(slots)
    if random.random() < 0.2:
        del item[key]
    else:
        item[key] = random.choice(
            [None, -1, 0, 3, 1 << 70, 1.5, True, "", "0", "-5", "f" * 16, "/\0", "\ud800", [], [[]], {}]
        )
    return trace
