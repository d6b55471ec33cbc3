from xml.etree import ElementTree

import pytest

from dotnet_bpf.analysis.categories import Category, category
from dotnet_bpf.model import Frame, FrameKind
from dotnet_bpf.report.flamegraph import svg
from dotnet_bpf.report.style import Style
from harness.profiles import HOSTILE, profile_of, shop


def boxes(data):
    return {group[0].text: group[1].attrib for group in ElementTree.fromstring(data).findall("{*}g")}


def test_widths_are_shares_and_names_stay_text():
    data = svg.write(shop(), Style())
    drawn = boxes(data)
    assert float(drawn["Shop.Cart::Add (Cart.cs:12) (600 samples, 60.0%)"]["width"]) == pytest.approx(708, abs=1)
    assert f"{HOSTILE} (80 samples, 8.0%)" in drawn
    tags = {element.tag.partition("}")[2] for element in ElementTree.fromstring(data).iter()}
    assert tags == {"svg", "g", "title", "rect", "text"}
    assert b"Shop (pid 4242): cpu-clock" in data and b"Stacks lost: 7 samples" in data


@pytest.mark.parametrize(("stacks", "count"), [({}, 0), ({"\x00\ufffe": 1}, 2), ({"f;" * 1999 + "g": 1}, 2001)])
def test_empty_odd_and_deep_profiles(stacks, count):
    assert len(ElementTree.fromstring(svg.write(profile_of(stacks), Style())).findall("{*}g")) == count


def test_growth_is_red_and_shrinkage_blue():
    drawn = boxes(
        svg.write_difference(profile_of({"a (A.cs:1)": 10, "b": 30}), profile_of({"a (A.cs:2)": 30, "b": 10}), Style())
    )
    red, _, blue = bytes.fromhex(drawn["a (30 samples, 75.0%; before 10 samples, +200.0%)"]["fill"][1:])
    assert red > blue
    red, _, blue = bytes.fromhex(drawn["b (10 samples, 25.0%; before 30 samples, -66.7%)"]["fill"][1:])
    assert red < blue


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (Frame("Systematic.Shop::Pay", FrameKind.JIT), Category.APPLICATION),
        (Frame("Interop+Sys::Read", FrameKind.READY_TO_RUN, "System.Net.Sockets"), Category.FRAMEWORK),
        (Frame("JIT_New", FrameKind.NATIVE, "/dotnet/libcoreclr.so"), Category.RUNTIME),
        (Frame("libclrjit.so+0x10", FrameKind.NATIVE), Category.RUNTIME),
        (Frame("write", FrameKind.NATIVE, "/usr/lib/libc.so.6"), Category.NATIVE),
        (Frame("vfs_write", FrameKind.KERNEL), Category.KERNEL),
    ],
)
def test_categories(frame, expected):
    assert category(frame) is expected
