"""The bodies of the probed methods, and which of their addresses deserve a debug register."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from dotnet_bpf.abi.probe import Role
from dotnet_bpf.arch.code import Exits, Store
from dotnet_bpf.model import Tier
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.probe.values.paths.arguments import Instantiation
from dotnet_bpf.probe.values.plans import Plan

# The runtime switches to a new body just after it is compiled, and calls that are under way end in the old one.
FADING_SECONDS = 0.25

_Item = TypeVar("_Item")
_RANKS = {Tier.TIER0: 1, Tier.TIER0_INSTRUMENTED: 2, Tier.TIER1_INSTRUMENTED: 3, Tier.TIER1: 4}


class Standing(Enum):
    """Whether a body is still called."""

    CURRENT = auto()
    FADING = auto()  # a newer one has just appeared
    REPLACED = auto()


class InFile(NamedTuple):
    """Where a uprobe goes."""

    descriptor: int
    offset: int


class TaskSites(NamedTuple):
    """What it takes to see, in a MoveNext, that its task completes."""

    this_below_cfa: int = 0
    stores: tuple[Store, ...] = ()  # of the state that means finished, into any object
    entry_above_bp: int = 0


@dataclass(eq=False)
class TrackedBody:
    """A body of a probed method, and all that the probe knows of it."""

    number: int
    method: ProbedMethod
    address: int
    size: int
    tier: Tier
    method_desc: int = 0  # the same for all tiers of one instantiation; 0 if it is not known
    appeared: float = 0  # on the monotonic clock; 0 if it was there from the start
    in_file: InFile | None = None
    instantiation: Instantiation = Instantiation()  # noqa: RUF009
    confirmed: bool = True  # the runtime has named it, so its tier is settled and its code is in place
    foreign: bool = False  # it turned out to be another method's
    exits: Exits | None = None
    task_sites: TaskSites | None = None  # if it is timed until its task completes
    plan: Plan | None = None

    @property
    def family(self) -> Hashable:
        """What it has in common with the other tiers of its instantiation."""
        return self.method_desc or self

    @property
    def is_called(self) -> bool:
        """False for an OSR version, and for code that turned out to be another method's. Their hits are no calls."""
        return not self.foreign and self.tier is not Tier.OSR

    def replaces(self, other: TrackedBody) -> bool:
        ranks = _RANKS.get(self.tier), _RANKS.get(other.tier)
        if ranks[0] and ranks[1] and ranks[0] != ranks[1]:
            return ranks[0] > ranks[1]
        return self.appeared > other.appeared


class Site(NamedTuple):
    """An address that gets a uprobe or a breakpoint."""

    address: int
    roles: Role
    body: TrackedBody


def standings(bodies: Iterable[TrackedBody], now: float) -> dict[TrackedBody, Standing]:
    """Which bodies are still called. An OSR version inherits the state of the tier 0 version that it replaced."""
    groups: dict[object, list[TrackedBody]] = defaultdict(list)
    for body in bodies:
        groups[body.family].append(body)
    found = {}
    for group in groups.values():
        callable_ones = [body for body in group if body.tier is not Tier.OSR]
        for body in group:
            if body.tier is Tier.OSR:
                later = [b for b in callable_ones if b.tier is Tier.TIER1 or b.appeared > body.appeared]
            else:
                later = [other for other in callable_ones if other.replaces(body)]
            fading = len(later) == 1 and later[0].appeared > 0 and now - later[0].appeared < FADING_SECONDS
            found[body] = Standing.FADING if fading else Standing.REPLACED if later else Standing.CURRENT
    return found


def wanted_sites(
    standing: Mapping[TrackedBody, Standing], armed: Collection[int], return_sites: Iterable[Site] = ()
) -> list[Site]:
    """The sites that need a register, most important first: all entries come before any exit."""
    holders = {body.family for body in standing if body.address in armed}

    def precedence(body: TrackedBody) -> tuple[bool, int, int]:
        # Taking a register away spoils a count that was exact. Of the others, a higher tier shows more calls.
        return body.family not in holders, -_RANKS.get(body.tier, 0), body.number

    def by_turns(wanted: Standing) -> list[TrackedBody]:
        by_method: dict[ProbedMethod, list[TrackedBody]] = defaultdict(list)
        for body in sorted((b for b in standing if standing[b] is wanted and not b.in_file), key=precedence):
            by_method[body.method].append(body)
        return list(_interleaved(by_method.values()))

    bodies = by_turns(Standing.CURRENT) + by_turns(Standing.FADING)
    entries = [entry_site(body) for body in bodies if body.tier is not Tier.OSR]
    exits = list(_interleaved(exit_sites(body) for body in bodies if not body.task_sites))
    # An async method with too few registers gets no time at all, so each is served in full before the next.
    of_tasks: dict[Hashable, list[TrackedBody]] = defaultdict(list)
    for body in sorted((body for body in bodies if body.task_sites), key=lambda body: body.method.number):
        of_tasks[body.family].append(body)
    exits += (site for family in of_tasks.values() for site in _interleaved(map(exit_sites, family)))
    return merged([*entries, *return_sites, *exits])


def short_of_task_sites(left_out: Iterable[Site], standing: Mapping[TrackedBody, Standing]) -> set[ProbedMethod]:
    """The async methods that cannot be timed without these. Beside another tier, a body makes do with its `ret`."""
    tiers = Counter(body.family for body in standing if standing[body] is not Standing.REPLACED)
    lacking = defaultdict(list)
    for site in left_out:
        if site.body.task_sites and standing[site.body] is Standing.CURRENT:
            lacking[site.body].append(site)
    return {
        body.method
        for body, sites in lacking.items()
        if any(site.roles & Role.RUN_END for site in sites)
        or (tiers[body.family] == 1 and all(site in sites for site in exit_sites(body)[1:]))
    }


def sites_by_family(wanted: Iterable[Site], standing: Mapping[TrackedBody, Standing]) -> dict[Hashable, list[Site]]:
    """The sites of the bodies that are current, for each instantiation that has an entry among them."""
    families: dict[Hashable, list[Site]] = defaultdict(list)
    for site in wanted:
        if standing.get(site.body) is Standing.CURRENT and (site.roles & Role.ENTRY or site.body.family in families):
            families[site.body.family].append(site)
    return dict(families)


def entry_site(body: TrackedBody) -> Site:
    return Site(body.address, Role.ENTRY | Role.RUN_START if body.task_sites else Role.ENTRY, body)


def exit_sites(body: TrackedBody) -> list[Site]:
    """The most important first."""
    returns = body.exits.returns if body.exits else ()
    if not body.task_sites:
        return [Site(address, Role.EXIT, body) for address in returns]
    state_at = body.plan.for_kernel.state_at if body.plan else None
    stores = (store for store in body.task_sites.stores if state_at in (None, store.offset))
    return [
        *(Site(address, Role.RUN_END, body) for address in returns),
        *(Site(store.end, Role.FAILURE if store.in_handler else Role.SUCCESS, body) for store in stores),
    ]


def merged(sites: Iterable[Site]) -> list[Site]:
    """One site for each address: an empty method's entry is also its exit."""
    by_address: dict[int, Site] = {}
    for site in sites:
        first = by_address.setdefault(site.address, site)
        if first.body is site.body:
            by_address[site.address] = first._replace(roles=first.roles | site.roles)
    return list(by_address.values())


def _interleaved(lists: Iterable[list[_Item]]) -> Iterator[_Item]:
    return (item for turn in itertools.zip_longest(*lists) for item in turn if item is not None)
