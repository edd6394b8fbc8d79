import pytest

from gateway.cli.terminal import printable


@pytest.mark.parametrize("prose", [False, True])
def test_no_control_code_reaches_the_terminal(prose):
    assert printable("a\x1b[2J\r\x9b\udcff é", prose=prose) == r"a\x1b[2J\r\x9b\udcff é"
    for code in (*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0)):
        assert printable(chr(code), prose=prose).startswith("\\")


def test_prose_keeps_its_lines_and_joiners_and_a_name_shows_them():
    text = "👩\u200d🔬\n\t1\xa0km"
    assert printable(text, prose=True) == text
    assert printable(text) == r"👩\u200d🔬\n\t1\xa0km"
