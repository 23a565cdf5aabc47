import collections
import enum
import json
import struct
import types

import pydantic
import pytest
from support import data

from fastcache import canonical_json, canonicalize


def test_rfc_8785_examples():
    files = sorted(data("jcs", "input").iterdir())
    assert len(files) >= 6
    for path in files:
        expected = data("jcs", "output", path.name).read_bytes()
        assert canonicalize(path.read_bytes()) == expected
        assert canonical_json(json.loads(path.read_bytes())) == expected


def test_rfc_8785_numbers():
    lines = data("jcs", "es6numbers-10k.txt").read_text().split()
    assert len(lines) == 10_000
    for line in lines:
        bits, expected = line.split(",")
        (number,) = struct.unpack(">d", bytes.fromhex(bits.zfill(16)))
        assert canonical_json(number).decode() == expected
        assert canonicalize(repr(number)).decode() == expected
        assert canonicalize(f"{number:.25e}").decode() == expected


def test_valid_texts_agree_with_their_values():
    files = sorted(data("json-valid").glob("*.json"))
    assert len(files) == 95
    for path in files:
        text = path.read_bytes()
        if "duplicated_key" in path.name:
            with pytest.raises(ValueError, match="repeated"):
                canonicalize(text)
        else:
            assert canonicalize(text) == canonical_json(json.loads(text)), path.name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[0.0, -0, -0.0, 0e9, 1e-400]", "[0,0,0,0,0]"),
        (
            "[1.0, 1E2, 12.50, 0.000001, 1e-7, 1e21, 1e20]",
            f"[1,100,12.5,0.000001,1e-7,1e+21,{10**20}]",
        ),
        (
            "[18446744073709551615, -9223372036854775808]",
            "[18446744073709551615,-9223372036854775808]",
        ),
        ("[268435455, 268435456, 99999999, 100000000]", "[268435455,268435456,99999999,100000000]"),
        (r'"\u0041\/\u000a\u001F\u007f\ud83d\ude00"', '"A/\\n\\u001f\x7f😀"'),
        (
            '{"\ufb33": 1, "😀": 2, "b": 3, "": 4, "b\\u0000": 5}',
            '{"":4,"b":3,"b\\u0000":5,"😀":2,"\ufb33":1}',
        ),
        ('{"properties": {"b": 1, "a": 2}}', '{"properties":{"a":2,"b":1}}'),
        ("\r\n\t [ ] \r\n", "[]"),
    ],
)
def test_canonical_forms(text, expected):
    assert canonicalize(text).decode() == expected
    assert canonical_json(json.loads(text)).decode() == expected


def test_every_bytes_like_form_is_text():
    for text in (b"[1.0]", "[1.0]", bytearray(b"[1.0]"), memoryview(b"[x1x.x0x]")[::2]):
        assert canonicalize(text) == b"[1]"


def test_integers_are_exact_at_any_size():
    assert canonical_json(-(10**20_000) - 7) == b"-1" + b"0" * 19_999 + b"7"
    assert canonicalize(b"9" * 20_000) == b"9" * 20_000


@pytest.mark.parametrize("piece", ["\n", '"', "\\", "\\\\\\", '\\"', "\0", "é", "語", "😀", "\b/"])
def test_special_characters_at_every_place_in_a_block(piece):
    for before in [*range(150), 2047, 2048, 4095]:
        for text in ("x" * before + piece, "x" * before + piece + "n" * 90):
            expected = json.dumps({text: text}, ensure_ascii=False, separators=",:").encode()
            assert canonical_json({text: text}) == expected
            assert canonicalize(expected) == expected
            assert canonicalize(json.dumps({text: text})) == expected


def test_values_as_people_write_them():
    role = enum.StrEnum("Role", {"USER": "user"})
    level = enum.IntEnum("Level", {"HIGH": 3})
    ordered = collections.OrderedDict(b=1, a=2)
    value = {role.USER: (role.USER, level.HIGH), 50256: types.MappingProxyType(ordered)}
    assert canonical_json(value) == b'{"50256":{"a":2,"b":1},"user":["user",3]}'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[
            (bad, "invalid JSON")
            for bad in (b"", b"{", b"[1,]", b'{"a"}', b"01", b"1.", b"-", b"tru")
        ],
        *[
            (bad, "invalid JSON")
            for bad in (b'"\n"', b'"\\x"', b'"\\u12"', b"{} x", b"1\0", b"'a'")
        ],
        (b"[NaN]", "NaN"),
        (b"-Infinity", "NaN"),
        (b"1e999", "out of range"),
        (b"\xef\xbb\xbf{}", "byte order mark"),
        (b'{"a":1,"\\u0061":2}', "repeated"),
        (json.dumps(dict.fromkeys(range(40))).replace('"39"', '"0"'), "repeated"),
        *[(bad, "surrogate") for bad in (b'"\\ud800"', b'"\\udc00\\ud800"', '"\ud800"')],
        (b"[" * 257 + b"]" * 257, "too deep"),
        pytest.param(b"[" * 1_000_000, "too deep", id="unclosed"),
    ],
)
def test_bad_text_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        canonicalize(text)


@pytest.mark.parametrize(
    "bad",
    [b"\x80", b"\xc0\xaf", b"\xc3", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xe8\xaa", b"\xff"]
    + [b"\xf0\x8f\xbf\xbf", b"\xf4\x90\x80\x80", b"\xf0\x9f\x98"],
)
def test_bad_utf8_is_found_anywhere(bad):
    for before in range(140):
        for tail in (b"", b"y" * 100):
            with pytest.raises(ValueError, match="UTF-8"):
                canonicalize(b'"' + b"x" * before + bad + tail + b'"')


def test_bad_values_name_their_cause():
    cycle = []
    cycle.append({"a": cycle})
    deep = []
    for _ in range(255):
        deep = [deep]
    assert canonical_json(deep) == canonicalize(b"[" * 256 + b"]" * 256)
    for value, cause in [
        (cycle, "cycle"),
        ([deep], "too deep"),
        (float("nan"), "NaN"),
        ([float("inf")], "infinite"),
        ("a\udfff", "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        ({1: 1, "1": 2}, "repeated"),
    ]:
        with pytest.raises(ValueError, match=cause):
            canonical_json(value)
    for value in ({1, 2}, b"bytes", object(), {None: 1}, {1.5: 1}, {True: 1}, iter([])):
        with pytest.raises(TypeError, match="type|name"):
            canonical_json(value)
    with pytest.raises(TypeError):
        canonicalize(5)


def test_the_size_limit_is_exact():
    longest = "x" * (64 * 2**20 - 2)
    assert len(canonical_json(longest)) == len(canonicalize(f'"{longest}"')) == 64 * 2**20
    for too_much in (lambda: canonical_json(longest + "x"), lambda: canonicalize(f'"{longest}" ')):
        with pytest.raises(ValueError, match="too large"):
            too_much()


def test_a_name_that_edits_its_object_does_not_crash():
    class Name(enum.Enum):
        A = "a"

        @property
        def value(self):
            parent.clear()
            return "a"

    parent = {Name.A: [str(n) * 50 for n in range(3)]}
    assert len(json.loads(canonical_json(parent))["a"]) == 3


def test_a_model_that_holds_itself_is_a_cycle():
    model = pydantic.RootModel[object](None)
    model.root = model
    with pytest.raises(ValueError, match="cycle"):
        canonical_json(model)


def test_a_value_that_edits_its_parent_does_not_crash():
    class Meddler(collections.UserDict):
        def items(self):
            parent.clear()
            return {}.items()

    for parent in ([Meddler(), "x" * 50], {"a": Meddler(), "b": "x" * 50}):
        assert json.loads(canonical_json(parent))
