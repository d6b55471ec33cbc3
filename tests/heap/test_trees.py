import random

import numpy as np
import pytest

from dotnet_bpf.heap import trees
from dotnet_bpf.heap.graph import INDEX, Tree


def random_tree(rng):
    size, reach = rng.randint(1, 60), rng.choice([1, 2, 5, 100])
    parents = [0, *(rng.randint(max(0, place - reach), place - 1) for place in range(1, size))]
    return Tree(np.array(rng.sample(range(size), size), INDEX), np.array(parents, INDEX))


def plain_subtree(parents, top):
    children = (place for place in range(top + 1, len(parents)) if parents[place] == top)
    return [top, *(place for child in children for place in plain_subtree(parents, child))]


@pytest.mark.parametrize("block", [1, 7, 100])
def test_sums_and_preorder_match_their_definitions(monkeypatch, block):
    monkeypatch.setattr(trees, "_BLOCK", block)
    for seed in range(60):
        rng = random.Random(seed)
        tree = random_tree(rng)
        places, values = range(len(tree.nodes)), np.array([rng.randrange(100) for _ in tree.nodes])
        below = [plain_subtree(tree.parents.tolist(), place) for place in places]
        above = [[top for top in places if place in below[top]] for place in places]
        assert trees.subtree_sums(tree, values).tolist() == [values[each].sum() for each in below], seed
        assert trees.path_sums(tree, values).tolist() == [values[each].sum() for each in above], seed
        assert trees.depths(tree).tolist() == [len(each) - 1 for each in above], seed
        nodes, ends = trees.in_preorder(tree)
        runs = [nodes[start:end].tolist() for start, end in enumerate(ends)]
        assert runs == [tree.nodes[below[place]].tolist() for place in below[0]], seed
