import itertools
import string

from dotnet_bpf.requests.routes import MAX_PATH_GROUPS, PathGroups

WORDS = ["".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=2)]


def test_a_segment_with_many_values_is_an_id():
    groups = PathGroups()
    templates = {groups.route("GET", f"/users/{name}/photo").template for name in WORDS}
    assert len(templates) == 21
    assert "/users/{id}/photo" in templates


def test_the_groups_are_bounded():
    groups = PathGroups()
    templates = {groups.route("GET", f"/{name}").template for name in WORDS}
    assert len(templates) == MAX_PATH_GROUPS + 1
    assert "[other paths]" in templates
