"""What keeps a load context loaded after it was told to unload."""

from __future__ import annotations

from collections import Counter

import numpy as np

from dotnet_bpf.heap.analysis import Analysis
from dotnet_bpf.heap.graph import Integers
from dotnet_bpf.heap.rows import UnloadingContext
from dotnet_bpf.heap.snapshot import KEEPS_ASSEMBLY, KEEPS_CONTEXT, Snapshot

_DELEGATES_LINK = "_methodBase"  # in which a delegate holds the LoaderAllocator of its method


def unloading_contexts(analysis: Analysis) -> list[UnloadingContext]:
    """The path is that of the context's LoaderAllocator, since a reference to the context itself hinders nothing."""
    snapshot = analysis.snapshot
    allocators, contexts = _references_in(snapshot, KEEPS_CONTEXT)
    if not len(allocators):
        return []
    # A delegate is the shortest way to the LoaderAllocator, but only its target tells whose handler it is.
    instances, kept = _references_in(snapshot, KEEPS_ASSEMBLY)
    is_target = np.isin(instances, _references_in(snapshot, "_target")[1])
    pairs = set(zip(kept[is_target].tolist(), analysis.path_to(instances[is_target]), strict=True))
    handlers = {(allocator, names[:-1], fields[:-1]): (names, fields) for allocator, (names, fields) in sorted(pairs)}
    found: Counter[tuple[str, tuple[str, ...], tuple[str, ...]]] = Counter()
    for allocator, context, (names, fields) in zip(allocators, contexts, analysis.path_to(allocators), strict=True):
        if fields[-1] == _DELEGATES_LINK and (handler := handlers.get((allocator, names[:-1], fields[:-1]))):
            names, fields = (*handler[0], names[-1]), (*handler[1], KEEPS_ASSEMBLY)
        found[snapshot.type_names[snapshot.types[context]], names, (*fields, KEEPS_CONTEXT)] += 1
    return [UnloadingContext(name, count, names, fields) for (name, names, fields), count in found.most_common()]


def _references_in(snapshot: Snapshot, field: str) -> tuple[Integers, Integers]:
    """The sources and the targets of the references in fields of this name."""
    fields, (starts, targets) = snapshot.fields, snapshot.references
    if not fields or field not in fields.names:
        return targets[:0], targets[:0]
    edges = np.flatnonzero(fields.of_reference == fields.names.index(field))
    return np.searchsorted(starts, edges.astype(starts.dtype), "right") - 1, targets[edges]
